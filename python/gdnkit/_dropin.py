"""The functions of flash-linear-attention, with the signatures of fla-core 0.6.

Each takes NumPy arrays or PyTorch tensors and returns the same kind. Beyond fla's keywords, each
accepts `precision`, `kernel` and `max_seqlen`, as `Plan` and its calls do. The recurrent ones all
take the pooled states of `fused_recurrent_kda_fwd`.
"""

from typing import Any

import numpy as np

from gdnkit._arrays import Array, ArrayT, constant, dtype_name, empty, shape_of
from gdnkit._rule import Inputs, Outputs
from gdnkit._translate import chunk_outputs, delta_rule


def chunk_gated_delta_rule(
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    g: ArrayT,
    beta: ArrayT,
    scale: float | None = None,
    initial_state: ArrayT | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Array | None = None,
    cu_seqlens_cpu: Array | None = None,
    chunk_indices: Array | None = None,
    cp_context: None = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """The gated delta rule. q and k are [B, T, H, K], v is [B, T, HV, V], g and beta [B, T, HV].

    Returns o, typed like q, and the fp32 final state or None; with `return_intermediate_states`
    also the state that enters each chunk. Keywords: `use_gate_in_kernel`, `A_log`, `dt_bias` and
    `chunk_size`.
    """
    wanted = output_final_state, return_intermediate_states
    A_log, dt_bias = kwargs.pop("A_log", None), kwargs.pop("dt_bias", None)
    return delta_rule(
        Inputs(q, k, v, g, beta, A_log, dt_bias, initial_state, cu_seqlens),
        chunk_outputs(
            kwargs, *wanted, cu_seqlens, cu_seqlens_cpu, cp_context, use_graph, max_num_seqs
        ),
        kwargs,
        per_channel=False,
        scale=scale,
        l2norm=use_qk_l2norm_in_kernel,
        raw_gate=kwargs.pop("use_gate_in_kernel", False),
        lower_bound=None,
        beta_sigmoid=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=state_v_first,
    )


def fused_recurrent_gated_delta_rule(
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    g: ArrayT | None = None,
    gk: ArrayT | None = None,
    gv: ArrayT | None = None,
    beta: ArrayT | None = None,
    scale: float | None = None,
    initial_state: ArrayT | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Array | None = None,
    dt_bias: Array | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Array | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """As `chunk_gated_delta_rule`, with o typed like v. gk [B, T, HV, K] decays each key channel.

    Both functions take the kernel that is fastest for each sequence's length.
    """
    if gv is not None:
        raise ValueError("gv is not supported: the state cannot decay by value channel")
    if gk is not None:
        if use_gate_in_kernel:
            raise ValueError("gk is not supported together with use_gate_in_kernel=True")
        g = gk if g is None else _add_gates(g, gk)
    if beta is None:
        beta = constant(v, shape_of("v", v)[:3], 1)
    return delta_rule(
        Inputs(q, k, v, g, beta, A_log, dt_bias, initial_state, cu_seqlens),
        Outputs(False, bool(output_final_state), 0),
        kwargs,
        per_channel=gk is not None,
        scale=scale,
        l2norm=use_qk_l2norm_in_kernel,
        raw_gate=use_gate_in_kernel,
        lower_bound=None,
        beta_sigmoid=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=state_v_first,
        g_name="g" if gk is None else "gk",
    )


def chunk_kda(
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    g: ArrayT,
    beta: ArrayT,
    scale: float | None = None,
    initial_state: ArrayT | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Array | None = None,
    cu_seqlens_cpu: Array | None = None,
    cp_context: None = None,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Kimi Delta Attention: as `chunk_gated_delta_rule`, with g [B, T, HV, K].

    With `use_gate_in_kernel`, `lower_bound` selects the bounded gate.
    """
    if safe_gate and use_gate_in_kernel and lower_bound is None:
        raise ValueError("lower_bound: found None, expected a number with safe_gate=True")
    wanted = output_final_state, return_intermediate_states
    A_log, dt_bias = kwargs.pop("A_log", None), kwargs.pop("dt_bias", None)
    return delta_rule(
        Inputs(q, k, v, g, beta, A_log, dt_bias, initial_state, cu_seqlens),
        chunk_outputs(
            kwargs, *wanted, cu_seqlens, cu_seqlens_cpu, cp_context, use_graph, max_num_seqs
        ),
        kwargs,
        per_channel=True,
        scale=scale,
        l2norm=use_qk_l2norm_in_kernel,
        raw_gate=use_gate_in_kernel,
        lower_bound=lower_bound,
        beta_sigmoid=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=state_v_first,
    )


def fused_recurrent_kda(
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    g: ArrayT,
    beta: ArrayT,
    A_log: Array | None = None,
    dt_bias: Array | None = None,
    scale: float | None = None,
    initial_state: ArrayT | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Array | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """As `chunk_kda`, with o typed like v."""
    return delta_rule(
        Inputs(q, k, v, g, beta, A_log, dt_bias, initial_state, cu_seqlens),
        Outputs(False, bool(output_final_state), 0),
        kwargs,
        per_channel=True,
        scale=scale,
        l2norm=use_qk_l2norm_in_kernel,
        raw_gate=use_gate_in_kernel,
        lower_bound=lower_bound,
        beta_sigmoid=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=state_v_first,
    )


def fused_recurrent_kda_fwd(
    q: ArrayT,
    k: ArrayT,
    v: ArrayT,
    g: ArrayT,
    beta: ArrayT,
    A_log: Array | None = None,
    dt_bias: Array | None = None,
    initial_state: ArrayT | None = None,
    scale: float | None = None,
    output_final_state: bool = False,
    inplace_final_state: bool = True,
    state_v_first: bool = False,
    cu_seqlens: Array | None = None,
    ssm_state_indices: Array | None = None,
    num_accepted_tokens: Array | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    out: Any = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """As `fused_recurrent_kda`, updating and returning `initial_state`.

    With `ssm_state_indices` that is a pool. [N] gives each sequence a slot. [N, T] gives each of
    its tokens one, and it starts from column `num_accepted_tokens` - 1, or 0. Not in place, the
    states after all tokens are returned instead.
    """
    if out is not None:
        _check_out(out, v)
    kwargs["inplace_final_state"] = inplace_final_state
    kwargs["ssm_state_indices"] = ssm_state_indices
    kwargs["num_accepted_tokens"] = num_accepted_tokens
    o, state = delta_rule(
        Inputs(q, k, v, g, beta, A_log, dt_bias, initial_state, cu_seqlens),
        Outputs(False, bool(output_final_state), 0),
        kwargs,
        per_channel=True,
        scale=scale,
        l2norm=use_qk_l2norm_in_kernel,
        raw_gate=use_gate_in_kernel,
        lower_bound=lower_bound,
        beta_sigmoid=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        state_v_first=state_v_first,
    )
    if out is None:
        return o, state
    out[...] = o
    return out, state


def _check_out(out: Any, v: Array) -> None:
    """Before the pool is written."""
    if (found := shape_of("out", out)) != shape_of("v", v):
        raise ValueError(f"out: found shape {list(found)}, expected {list(v.shape)}, as v")
    if dtype_name(out.dtype) not in ("float32", "bfloat16", "float16"):
        raise TypeError(f"out: found dtype {out.dtype}, expected float32, bfloat16 or float16")
    strides = out.strides if isinstance(out, np.ndarray) else out.stride()
    broadcast = any(stride == 0 and size > 1 for stride, size in zip(strides, found, strict=True))
    if broadcast or (isinstance(out, np.ndarray) and not out.flags.writeable):
        raise ValueError("out: found a broadcast or read-only array, expected a writable one")


def _add_gates(g: Array, gk: Array) -> Any:
    """g + gk in fp32, so that 16-bit gates are not rounded again."""
    if shape_of("g", g) != shape_of("gk", gk)[:-1]:
        raise ValueError(f"g: found shape {list(g.shape)}, expected {list(gk.shape[:-1])}, as gk")
    total = empty(gk, gk.shape, "float32")
    total[...] = gk
    total += g[..., None]
    return total
