"""Translates flash-linear-attention's arguments into the library's, and refuses the rest."""

import warnings
from typing import Any

from gdnkit._arrays import constant, reshaped, shape_of
from gdnkit._names import in_callers_names
from gdnkit._pooled import Pooling, compute_pooled, pooled_shapes
from gdnkit._rule import Inputs, Options, Outputs, Shapes, compute, shapes_of
from gdnkit._tracing import is_compiling, is_traced, needs_gradient

# transformers hands a model's keywords on to every function. These are for other layers.
_PASSED_ALONG = (
    "cache_position",
    "cu_seq_lens_k",
    "is_causal",
    "labels",
    "logits_to_keep",
    "max_length_k",
    "max_length_q",
    "num_items_in_batch",
    "output_attentions",
    "output_hidden_states",
    "output_router_logits",
    "position_embeddings",
    "position_ids",
    "return_dict",
    "shift_labels",
    "use_cache",
)


def delta_rule(
    inputs: Inputs,
    outputs: Outputs,
    keywords: dict[str, Any],
    *,
    per_channel: bool,
    scale: float | None,
    l2norm: bool,
    raw_gate: bool,
    lower_bound: float | None,
    beta_sigmoid: bool,
    allow_neg_eigval: bool,
    state_v_first: bool,
    g_name: str = "g",
) -> tuple[Any, ...]:
    """Returns (o, final state or None), and the chunks' states third if they are wanted."""
    precision, kernel, max_seqlen, pooling = "precise", None, None, None
    if keywords:
        max_seqlen = keywords.pop("max_seqlen", None)
        if not outputs.typed_like_q:  # only the recurrent functions take a pool
            pooling = _read_pooling(keywords)
        _drop_passed_along(keywords, inputs.cu_seqlens)
        precision, kernel, state_v_first = _read_keywords(keywords, state_v_first)
    if allow_neg_eigval and not beta_sigmoid:
        raise ValueError("allow_neg_eigval=True requires use_beta_sigmoid_in_kernel=True")
    options = Options(
        per_channel,
        "log" if not raw_gate else "softplus" if lower_bound is None else "bounded",
        -5.0 if lower_bound is None else float(lower_bound),
        "2sigmoid" if allow_neg_eigval else "sigmoid" if beta_sigmoid else "given",
        bool(l2norm),
        None if scale is None else float(scale),
        "vk" if state_v_first else "kv",
        precision,
        kernel,
    )
    shapes = pooled_shapes(inputs, options, pooling) if pooling else shapes_of(inputs, options)
    if raw_gate:
        inputs = _with_gate_parameters(inputs, per_channel)
    elif inputs.A_log is not None or inputs.dt_bias is not None or lower_bound is not None:
        warn("A_log, dt_bias and lower_bound have no effect without use_gate_in_kernel=True")
        inputs = inputs._replace(A_log=None, dt_bias=None)
    if pooling and pooling.in_place:
        outputs = outputs._replace(final_state=False)

    try:
        results = _compute(inputs, options, outputs, shapes, pooling, max_seqlen)
    except (TypeError, ValueError) as error:
        if is_compiling():
            raise
        raise in_callers_names(error, pooling, g_name) from None
    if pooling and pooling.in_place:
        return results[0], inputs.initial_state
    return tuple(results) if outputs.final_state else (results[0], None, *results[1:])


def _compute(
    inputs: Inputs,
    options: Options,
    outputs: Outputs,
    shapes: Shapes,
    pooling: Pooling | None,
    max_seqlen: int | None,
) -> list[Any]:
    try:
        if is_traced(inputs.q):
            from gdnkit.operators._dropin import record

            return record(inputs, options, outputs, pooling, max_seqlen)
        if pooling:
            return compute_pooled(inputs, options, outputs, shapes, pooling, max_seqlen)
        return compute(inputs, options, outputs, shapes, max_seqlen)
    except ValueError:
        if pooling or not needs_gradient(inputs):
            raise
    from gdnkit.operators._dropin import differentiable

    return differentiable(inputs, options, outputs, shapes, max_seqlen)


def chunk_outputs(
    keywords: dict[str, Any],
    final_state: bool,
    intermediate_states: bool,
    cu_seqlens: Any,
    cu_seqlens_cpu: Any,
    cp_context: Any,
    use_graph: bool,
    max_num_seqs: int | None,
) -> Outputs:
    """Checks the arguments that only the two chunk functions have."""
    chunk_size = keywords.pop("chunk_size", 64)
    if chunk_size not in (16, 32, 64):
        raise ValueError(f"chunk_size: found {chunk_size}, expected 16, 32 or 64")
    if cp_context is not None:
        raise ValueError("cp_context is not supported; see gdnkit.distributed.prefill")
    static = bool(use_graph) and cu_seqlens is not None
    if static and max_num_seqs is not None:
        found = list(shape_of("cu_seqlens", cu_seqlens))
        if found != [max_num_seqs + 1]:
            raise ValueError(
                f"cu_seqlens: found shape {found}, expected max_num_seqs + 1 = {max_num_seqs + 1} "
                "entries with use_graph=True; pad it with empty sequences"
            )
    if cu_seqlens_cpu is not None and cu_seqlens is None:
        warn("cu_seqlens_cpu has no effect without cu_seqlens")
    return Outputs(True, bool(final_state), chunk_size if intermediate_states else 0, static)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    if is_compiling():
        from gdnkit.operators._checks import warn_while_tracing

        warn_while_tracing(message, category)
    else:
        warnings.warn(message, category, stacklevel=4)


def _read_pooling(keywords: dict[str, Any]) -> Pooling | None:
    indices = keywords.pop("ssm_state_indices", None)
    accepted = keywords.pop("num_accepted_tokens", None)
    in_place = bool(keywords.pop("inplace_final_state", indices is not None))
    is_pooled = in_place or indices is not None or accepted is not None
    return Pooling(indices, accepted, in_place) if is_pooled else None


def _drop_passed_along(keywords: dict[str, Any], cu_seqlens: Any) -> None:
    for name in "cu_seq_lens_q", "seq_idx":
        if keywords.pop(name, None) is not None and cu_seqlens is None:
            raise ValueError(f"{name}: found packed samples, expected their cu_seqlens too")
    for name in [name for name in keywords if name in _PASSED_ALONG]:
        del keywords[name]


def _read_keywords(keywords: dict[str, Any], state_v_first: bool) -> tuple[str, str | None, bool]:
    if "transpose_state_layout" in keywords:
        if state_v_first:
            raise ValueError("transpose_state_layout is the old name of state_v_first; give one")
        state_v_first = keywords.pop("transpose_state_layout")
    if keywords.pop("head_first", False):
        raise ValueError("head_first is not supported; pass [B, T, H, D], as x.transpose(1, 2)")
    precision, kernel = keywords.pop("precision", "precise"), keywords.pop("kernel", None)
    if keywords:
        raise TypeError(f"unexpected keyword arguments: {', '.join(sorted(keywords))}")
    return precision, kernel, state_v_first


def _with_gate_parameters(inputs: Inputs, per_channel: bool) -> Inputs:
    """flash-linear-attention reads A_log and dt_bias as flat arrays, whatever their shapes."""
    heads, key_dim = inputs.v.shape[2], inputs.q.shape[3]
    if inputs.g is None or (inputs.A_log is None and not per_channel):
        missing = "g" if inputs.g is None else "A_log"
        raise ValueError(f"{missing}: found None, expected an array with use_gate_in_kernel=True")
    A_log = constant(inputs.q, (heads,), 0) if inputs.A_log is None else inputs.A_log
    dt_bias = inputs.dt_bias
    if dt_bias is not None:
        dt_bias = reshaped("dt_bias", dt_bias, (heads, key_dim) if per_channel else (heads,))
    return inputs._replace(A_log=reshaped("A_log", A_log, (heads,)), dt_bias=dt_bias)
