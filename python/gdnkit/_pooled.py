"""flash-linear-attention's pooled states, as the library's slots and snapshots."""

from typing import Any, NamedTuple

from gdnkit._arrays import device_of, dtype_name, full, namespace_of, shape_of
from gdnkit._plan import binding_of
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
    if accepted is not None and indices is None:
        raise ValueError("num_accepted_tokens: has no effect without ssm_state_indices")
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
        fields["read_slots"] = _read_slots(inputs, indices, accepted)

    states = []
    if in_place and (indices is None or indices.ndim == 1):
        fields |= {"state_out": inputs.initial_state, "write_slots": indices}
    elif in_place:
        fields |= _to_each_tokens_slot(inputs, indices)
        if not max_seqlen or (isinstance(max_seqlen, int) and max_seqlen > indices.shape[1]):
            fields["max_seqlen"] = indices.shape[1]
    elif outputs.final_state:
        states = [full(o[0], shapes[2], 0)]
        fields |= _to_each_tokens_row(inputs, states[0])
    binding_of(plan).call("run", fields, 0, o)
    return o + states


def _shape_of_indices(name: str, indices: Any) -> tuple[int, ...]:
    shape = tuple(shape_of(name, indices))
    if dtype_name(indices.dtype) not in ("int32", "int64"):
        raise TypeError(f"{name}: found dtype {indices.dtype}, expected int32 or int64")
    return shape


def _bounds(inputs: Inputs, like: Any) -> Any:
    xp, place = namespace_of(like)
    if inputs.cu_seqlens is not None:
        return xp.asarray(inputs.cu_seqlens, **place)
    batch, length = inputs.q.shape[:2]
    return xp.arange(batch + 1, **place) * length


def _read_slots(inputs: Inputs, indices: Any, accepted: Any) -> Any:
    rows = indices[:, None] if indices.ndim == 1 else indices
    if accepted is None:
        return rows[:, 0]
    xp, place = namespace_of(rows)
    accepted, bounds = xp.asarray(accepted, **place), _bounds(inputs, rows)
    columns = accepted.clip(1, rows.shape[1]) - 1
    bad = (columns != accepted - 1) & (bounds[1:] > bounds[:-1])  # padding may say anything
    if device_of(rows) == "cpu" and bad.any():
        raise ValueError(
            f"num_accepted_tokens: found {int(accepted[bad][0])}, expected 1 to {rows.shape[1]}"
        )
    # A GPU skips a sequence with a bad slot, without a wait.
    return xp.where(bad, _BAD_SLOT, rows[xp.arange(len(rows), **place), columns])


def _to_each_tokens_slot(inputs: Inputs, indices: Any) -> dict[str, Any]:
    xp, place = namespace_of(indices)
    bounds, columns = _bounds(inputs, indices), xp.arange(indices.shape[1], **place)
    positions = bounds[:-1, None] + columns
    slots = xp.where(positions < bounds[1:, None], indices, _NO_SLOT)
    overwritten = (slots[:, :, None] == slots[:, None]) & (columns[:, None] < columns)
    return {
        "snapshots": inputs.initial_state,
        "snapshot_at": positions.reshape(-1),
        "snapshot_slots": xp.where(overwritten.any(-1), _NO_SLOT, slots).reshape(-1),
    }


def _to_each_tokens_row(inputs: Inputs, states: Any) -> dict[str, Any]:
    xp, place = namespace_of(states)
    positions = xp.arange(len(states), **place)
    end = _bounds(inputs, states)[-1]
    return {
        "snapshots": states,
        "snapshot_at": positions,
        "snapshot_slots": xp.where(positions < end, positions, _NO_SLOT),
    }
