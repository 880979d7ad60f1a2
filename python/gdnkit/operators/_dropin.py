"""The drop-in functions as two operators: one for states of their own, one for a pool."""

import operator
from typing import Any

import torch

from gdnkit._arrays import device_of
from gdnkit._chunk_states import chunk_capacity
from gdnkit._names import in_callers_names
from gdnkit._pooled import Pooling, compute_pooled, pooled_shapes
from gdnkit._rule import (
    SIZES,
    Inputs,
    Options,
    Outputs,
    Shapes,
    allocate,
    compute,
    fields_of,
    shapes_of,
)
from gdnkit.operators._checks import as_operand
from gdnkit.operators._plans import shared_plan
from gdnkit.operators._recurrence import recurrence

_SETTINGS = (
    "bool per_channel_gate, str gate, float gate_bound, str beta_form, "
    "bool qk_l2norm, float? scale, str state_layout, str precision, str? kernel, "
    "bool typed_like_q, bool final_state, int chunk_size, bool static_chunks=False, "
    "*, SymInt? max_seqlen=None"
)


def record(
    inputs: Inputs,
    options: Options,
    outputs: Outputs,
    pooling: Pooling | None,
    max_seqlen: int | None,
) -> list[Any]:
    if pooling is not None and pooling.in_place:
        as_operand("initial_state", inputs.initial_state, written=True)
    inputs = Inputs(*_operands(inputs, len(inputs)))
    if pooling is None:
        results = torch.ops.gdnkit.delta_rule(
            list(inputs), *options, *outputs, max_seqlen=max_seqlen
        )
        return list(results)
    indices = _operands(pooling, 2)
    pool = inputs.initial_state if pooling.in_place else None
    read = inputs._replace(initial_state=None) if pooling.in_place else inputs
    results = torch.ops.gdnkit.pooled_delta_rule(
        pool, *indices, list(read), *options, *outputs, max_seqlen=max_seqlen
    )
    return list(results[: 1 + outputs.final_state])


def differentiable(
    inputs: Inputs, options: Options, outputs: Outputs, shapes: Shapes, max_seqlen: int | None
) -> list[Any]:
    if outputs.chunk_size:
        raise ValueError("return_intermediate_states: these have no gradient, and one is required")
    sizes = dict(zip(SIZES, map(operator.index, shapes[0]), strict=True))
    plan = shared_plan(sizes | options._asdict() | {"device": device_of(inputs.q)})
    dtype = (inputs.q if outputs.typed_like_q else inputs.v).dtype
    fields = fields_of(inputs, None, None, max_seqlen)
    return list(recurrence(plan, fields, 0, dtype, outputs.final_state)[: 1 + outputs.final_state])


def _operands(named: Inputs | Pooling, count: int) -> list[Any]:
    pairs = zip(named._fields[:count], named[:count], strict=True)
    return [None if array is None else as_operand(name, array) for name, array in pairs]


def _settings(*values: Any) -> tuple[Options, Outputs]:
    count = len(Options._fields)
    return Options(*values[:count]), Outputs(*values[count:])


def _regroup(tensors: list[Any], *settings: Any) -> tuple[Inputs, Options, Outputs, Shapes]:
    inputs, (options, outputs) = Inputs(*tensors), _settings(*settings)
    return inputs, options, outputs, shapes_of(inputs, options)


@torch.library.custom_op(
    "gdnkit::delta_rule", mutates_args=(), schema=f"(Tensor?[] inputs, {_SETTINGS}) -> Tensor[]"
)
def _delta_rule(*arguments: Any, max_seqlen: int | None = None) -> list[Any]:
    try:
        return compute(*_regroup(*arguments), max_seqlen)
    except (TypeError, ValueError) as error:
        raise in_callers_names(error) from None


@_delta_rule.register_fake
def _shapes(*arguments: Any, max_seqlen: int | None = None) -> list[Any]:
    inputs, _, outputs, shapes = _regroup(*arguments)
    results = allocate(inputs, outputs, shapes)
    if outputs.chunk_size:
        batch, length = inputs.k.shape[:2]
        chunks = (length + outputs.chunk_size - 1) // outputs.chunk_size
        if outputs.static_chunks:
            chunks = chunk_capacity(length, shapes[2][0], outputs.chunk_size)
        elif inputs.cu_seqlens is not None:
            chunks = torch.library.get_ctx().new_dynamic_size()
        results.append(inputs.k.new_empty(batch, chunks, *shapes[2][1:]))
    return results


def _regroup_pooled(
    pool: Any, indices: Any, accepted: Any, tensors: list[Any], *settings: Any
) -> tuple[Inputs, Options, Outputs, Shapes, Pooling]:
    inputs, (options, outputs) = Inputs(*tensors), _settings(*settings)
    if pool is not None:
        inputs = inputs._replace(initial_state=pool)
    pooling = Pooling(indices, accepted, pool is not None)
    return inputs, options, outputs, pooled_shapes(inputs, options, pooling), pooling


def _as_pair(results: list[Any]) -> tuple[Any, Any]:
    """An operator that writes to an argument cannot return a list."""
    return results[0], results[1] if len(results) > 1 else results[0].new_empty(0)


@torch.library.custom_op(
    "gdnkit::pooled_delta_rule",
    mutates_args=("pool",),
    schema="(Tensor(a!)? pool, Tensor? ssm_state_indices, Tensor? num_accepted_tokens, "
    f"Tensor?[] inputs, {_SETTINGS}) -> (Tensor, Tensor)",
)
def _pooled_delta_rule(*arguments: Any, max_seqlen: int | None = None) -> tuple[Any, Any]:
    regrouped = _regroup_pooled(*arguments)
    try:
        return _as_pair(compute_pooled(*regrouped, max_seqlen))
    except (TypeError, ValueError) as error:
        raise in_callers_names(error, regrouped[-1]) from None


@_pooled_delta_rule.register_fake
def _pooled_shapes(*arguments: Any, max_seqlen: int | None = None) -> tuple[Any, Any]:
    inputs, _, outputs, shapes, _ = _regroup_pooled(*arguments)
    return _as_pair(allocate(inputs, outputs, shapes))
