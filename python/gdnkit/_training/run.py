"""`Plan.run` for a call in which a tensor requires a gradient."""

from typing import Any

import torch
from torch import Tensor

from gdnkit._calls import sequences_in
from gdnkit._plan import Plan, binding_of
from gdnkit._tracing import is_traced
from gdnkit._training.layer import channels_of, convolve, normalize, zero_padding
from gdnkit._training.slots import Slots
from gdnkit.operators._recurrence import recurrence

_PER_TOKEN = ("q", "k", "v", "g", "beta", "z")
_WEIGHTS = ("A_log", "dt_bias", "conv_weight", "conv_bias", "norm_weight")


def run_with_gradients(plan: Plan, fields: dict[str, Any], threads: int) -> Tensor:
    """States, histories and `out` are written as PyTorch would, so gradients pass through them."""
    fields = {name: value for name, value in fields.items() if value is not None}
    _check(plan, fields)
    v, slots = fields["v"], Slots(fields, sequences_in(fields))
    inputs: dict[str, Any] = fields | {"state_in": slots.read(fields.get("state_in"))}
    history = None
    with torch.autocast("cpu", enabled=False):
        if "cu_seqlens" in fields and (plan.conv_width or plan.gated_norm):
            inputs |= zero_padding(inputs)
        if plan.conv_width:
            incoming = channels_of(fields.get("history_in"), axis=1)
            convolved, history = convolve(plan, inputs, slots.read(incoming))
            inputs |= convolved
        dtype = torch.float32 if plan.gated_norm or "o" in fields else v.dtype
        o, states = recurrence(plan, inputs, threads, dtype, "state_out" in fields)
        if plan.gated_norm:
            o = normalize(plan, o, inputs["z"], fields["norm_weight"])
    slots.write(fields.get("state_out"), states)
    if history is not None:
        slots.write(fields.get("history_out"), history)
    if "o" not in fields:
        return o.reshape(v.shape).to(v.dtype)
    out: Tensor = fields["o"].copy_(o.reshape(fields["o"].shape))
    return out


def _check(plan: Plan, fields: dict[str, Any]) -> None:
    if "parent_ids" in fields:
        raise ValueError("parent_ids: a tree has no gradient, and one is required")
    for name in "snapshot_at", "snapshots", "snapshot_slots":
        if name in fields:
            raise ValueError(f"{name}: snapshots have no gradient, and one is required")
    for name, value in fields.items():
        for part in value if isinstance(value, tuple) else (value,):
            if name in (*_PER_TOKEN, *_WEIGHTS, "o") or name.endswith(("_in", "_out")):
                _check_tensor(name, part)

    # The library checks the rest. It gets no token, and none of the states that it could write.
    axes = fields["q"].ndim - 2
    per_token = [name for name in (*_PER_TOKEN, "o") if name in fields]
    for name in per_token:
        if fields[name].shape[:axes] != fields["q"].shape[:axes]:
            raise ValueError(
                f"{name}: found shape {list(fields[name].shape)}, expected the tokens of q"
            )
    if is_traced(fields["q"]):
        return
    empty = {name: fields[name][:0] for name in per_token}
    empty |= {name: fields[name] for name in _WEIGHTS if name in fields}
    for name in "state_in", "state_out", "history_in", "history_out":
        if isinstance(buffer := fields.get(name), Tensor):
            empty[name] = buffer.new_zeros(1, *buffer.shape[1:])
        elif buffer is not None:
            empty[name] = tuple(part.new_zeros(1, *part.shape[1:]) for part in buffer)
    with torch.no_grad():
        binding_of(plan).perform("run", empty, 1, traced=False)


def _check_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name}: found {type(value).__name__}, expected a tensor, for gradients")
    if value.dtype == torch.uint8:
        raise ValueError(f"{name}: a compact pool has no gradient, and one is required")
