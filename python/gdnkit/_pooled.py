"""flash-linear-attention's pooled states, as the library's slots and snapshots."""

import math
from typing import Any, NamedTuple

from gdnkit._arrays import dtype_name, full, namespace_of, shape_of
from gdnkit._rule import Inputs, Options, Outputs, Shapes, allocate, fields_of, plan_for, shapes_of

_NO_SLOT, _BAD_SLOT = -1, -2


class Pooling(NamedTuple):
    ssm_state_indices: Any
    num_accepted_tokens: Any
    in_place: bool


def pooled_shapes(inputs: Inputs, options: Options, pooling: Pooling) -> Shapes:
    """The states among them are those that a call returns if it is not in place."""
    indices, accepted, in_place = pooling
    if inputs.initial_state is None and (in_place or indices is not None):
        cause = "inplace_final_state=True" if in_place else "ssm_state_indices"
        raise ValueError(f"initial_state: found None, expected an array with {cause}")
    if accepted is not None and (
        indices is None or len(shape_of("ssm_state_indices", indices)) < 2
    ):
        raise ValueError("num_accepted_tokens: has no effect without ssm_state_indices of [N, T]")
    if indices is None:
        return shapes_of(inputs, options)

    sizes, o_shape, (sequences, *state) = shapes_of(inputs._replace(initial_state=None), options)
    if list(found := shape_of("initial_state", inputs.initial_state))[1:] != state:
        raise ValueError(f"initial_state: found shape {list(found)}, expected slots of {state}")
    found = _shape_of_indices("ssm_state_indices", indices)
    if len(found) not in (1, 2) or found[0] != sequences or 0 in found[1:]:
        raise ValueError(
            f"ssm_state_indices: found shape {list(found)}, "
            f"expected [{sequences}] or [{sequences}, T]"
        )
    if accepted is not None:
        found = _shape_of_indices("num_accepted_tokens", accepted)
        if found != (sequences,):
            raise ValueError(
                f"num_accepted_tokens: found shape {list(found)}, expected [{sequences}]"
            )
    return sizes, o_shape, (o_shape[0] * o_shape[1], *state)


def compute_pooled(
    inputs: Inputs,
    options: Options,
    outputs: Outputs,
    shapes: Shapes,
    pooling: Pooling,
    max_seqlen: int | None,
) -> list[Any]:
    """o, and with `outputs.final_state` the state after every token."""
    plan = plan_for(inputs, options, shapes)
    o = allocate(inputs, outputs._replace(final_state=False), shapes)
    fields = fields_of(inputs, o[0], None, max_seqlen)
    indices, accepted, in_place = pooling
    if indices is not None:
        fields["read_slots"] = _read_slots(indices, accepted)

    states = []
    if in_place and (indices is None or indices.ndim == 1):
        fields |= {"state_out": inputs.initial_state, "write_slots": indices}
    elif in_place:
        fields |= _to_each_tokens_slot(inputs, indices)
        fields["max_seqlen"] = min(indices.shape[1], max_seqlen or math.inf)
    elif outputs.final_state:
        states = [full(o[0], shapes[2], 0)]
        fields |= _to_each_tokens_row(inputs, states[0])
    plan._call(plan._compiled.run, fields, 0, o)
    return o + states


def _shape_of_indices(name: str, indices: Any) -> tuple[int, ...]:
    shape = tuple(shape_of(name, indices))
    if dtype_name(indices.dtype) not in ("int32", "int64"):
        raise TypeError(f"{name}: found dtype {indices.dtype}, expected int32 or int64")
    return shape


def _read_slots(indices: Any, accepted: Any) -> Any:
    if indices.ndim == 1:
        return indices
    if accepted is None:
        return indices[:, 0]
    xp, place = namespace_of(indices)
    columns = xp.asarray(accepted, **place) - 1
    valid = columns.clip(0, indices.shape[1] - 1)
    # The library refuses a bad slot, which a GPU can do without a wait.
    return xp.where(columns == valid, indices[xp.arange(len(valid), **place), valid], _BAD_SLOT)


def _to_each_tokens_slot(inputs: Inputs, indices: Any) -> dict[str, Any]:
    xp, place = namespace_of(indices)
    batch, length = inputs.q.shape[:2]
    if inputs.cu_seqlens is None:
        bounds = xp.arange(batch + 1, **place) * length
    else:
        bounds = xp.asarray(inputs.cu_seqlens, **place)
    positions = bounds[:-1, None] + xp.arange(indices.shape[1], **place)
    return {
        "snapshots": inputs.initial_state,
        "snapshot_at": positions.reshape(-1),
        "snapshot_slots": xp.where(positions < bounds[1:, None], indices, _NO_SLOT).reshape(-1),
    }


def _to_each_tokens_row(inputs: Inputs, states: Any) -> dict[str, Any]:
    xp, place = namespace_of(states)
    positions = xp.arange(len(states), **place)
    end = len(states) if inputs.cu_seqlens is None else xp.asarray(inputs.cu_seqlens, **place)[-1]
    return {
        "snapshots": states,
        "snapshot_at": positions,
        "snapshot_slots": xp.where(positions < end, positions, _NO_SLOT),
    }
