"""The keyword operands of a call, and how they map to the library's fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypedDict

from gdnkit import _native
from gdnkit._arrays import Array, ArrayT, indices


@dataclass(frozen=True, eq=False)
class Pool(Generic[ArrayT]):
    """Slots that each hold one sequence's state and, for a layer, its convolution's history.

    `state` is [S, Hv, K, V], or [S, Hv, V, K] with the "vk" layout. In a compact pool it is a row
    of uint8 for each slot. `history` is [S, C, W - 1] over the C fused q|k|v channels, oldest input
    first, or a tuple of three [S, H, D, W - 1].
    """

    state: ArrayT
    history: ArrayT | tuple[ArrayT, ArrayT, ArrayT] | None = None


Indices: TypeAlias = Array | Sequence[int] | Sequence[Sequence[int]]
States: TypeAlias = Pool[Any] | Array
Channels: TypeAlias = Array | tuple[Array, Array, Array]


class Operands(TypedDict, total=False):
    """What `Plan.run`, `Plan.verify` and `Plan.convolve` take by keyword. None means absent."""

    A_log: Array | None  # [Hv]
    dt_bias: Array | None  # [Hv], or [Hv, K] with per_channel_gate
    cu_seqlens: Indices | None  # [N + 1]; the tokens after its last entry are padding
    max_seqlen: int | None  # no sequence is longer; on a GPU it spares launches and workspace
    pool: States | None  # both state_in and state_out
    state_in: States | None
    state_out: States | None
    slots: Indices | None  # both read_slots and write_slots
    read_slots: Indices | None  # [N]; -1 starts from zeros
    write_slots: Indices | None  # [N]; -1 writes nothing
    snapshots: States | None
    snapshot_at: Indices | None  # [M] positions among all the call's tokens
    snapshot_slots: Indices | None  # [M]; -1 skips one
    parent_ids: Indices | None  # [T] or [N, L]
    conv_weight: Channels | None  # [C, W], or three [H, D, W]
    conv_bias: Channels | None  # [C], or three [H, D]
    z: Array | None  # shaped like v
    norm_weight: Array | None  # [V] or [Hv, V]
    status_word: Array | None  # on a GPU: one int32 that collects the bits of bad indices


_SHORTHANDS = {"pool": ("state_in", "state_out"), "slots": ("read_slots", "write_slots")}
_FIELDS_OF = {name: (name,) for name in Operands.__optional_keys__} | _SHORTHANDS
_STATES_OF = {
    "slots": _SHORTHANDS["pool"],
    "read_slots": ("state_in",),
    "write_slots": ("state_out",),
}
_HISTORY_OF = {
    "state_in": "history_in",
    "state_out": "history_out",
    "snapshots": "history_snapshots",
}
_LISTS = list, tuple, range
_OPERANDS = _native.operands()
INDICES = {"slots"} | {name for name, (is_index, _, _) in _OPERANDS.items() if is_index}
WRITTEN = {"status_word"} | {name for name, (_, written, _) in _OPERANDS.items() if written}


def used_by(operation: str) -> list[str]:
    return [name for name, (_, _, users) in _OPERANDS.items() if operation in users]


def as_indices(name: str, device: str, value: Any) -> Any:
    return indices(name, device, value) if isinstance(value, _LISTS) else value


def states_of(states: States) -> Any:
    return states.state if isinstance(states, Pool) else states


def add_operands(
    fields: dict[str, Any], operands: Mapping[str, Any], device: str, has_history: bool
) -> None:
    """Spells out shorthands, takes pools apart and makes arrays of lists."""
    for keyword, value in operands.items():
        names = _FIELDS_OF.get(keyword)
        if names is None:
            raise TypeError(f"unexpected keyword argument {keyword!r}")
        if value is None:
            continue
        if keyword in INDICES:
            value = as_indices(keyword, device, value)
        for name in names:
            if name in fields:
                raise ValueError(f"{name}: given twice, once through `pool` or `slots`")
            fields[name] = value
            if name not in _HISTORY_OF:
                continue
            if isinstance(value, Pool):
                if has_history and value.history is None and name == "state_in":
                    raise ValueError(f"{keyword}: found a Pool without the convolution's history")
                fields[name], fields[_HISTORY_OF[name]] = value.state, value.history
            elif has_history:
                raise TypeError(
                    f"{keyword}: found a bare array, expected a Pool that also holds the "
                    "convolution's history"
                )
    if "read_slots" in fields or "write_slots" in fields:
        _check_slots_have_states(operands, fields)


def _check_slots_have_states(operands: Mapping[str, Any], fields: dict[str, Any]) -> None:
    for keyword, states in _STATES_OF.items():
        if operands.get(keyword) is not None and fields.keys().isdisjoint(states):
            raise ValueError(f"{keyword}: has no effect without pool or {' or '.join(states)}")
