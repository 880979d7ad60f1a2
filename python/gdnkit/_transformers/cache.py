"""Runs the fused layer against a transformers cache, which stays usable by the original code."""

from typing import Any

import torch
from torch import Tensor

from gdnkit._arrays import empty
from gdnkit._operands import Pool
from gdnkit._plan import Plan
from gdnkit._transformers.families import Projections


def run_cached(
    plan: Plan, inputs: Projections, weights: dict[str, Any], cache: Any, layer: int
) -> Any:
    """The cache holds W raw inputs per channel, of which the oldest is never read again."""
    batch, length = inputs.q.shape[:2]
    state, window = cache.get_recurrent_state(layer), cache.get_conv_state(layer)
    previous = None if state is None else Pool(state, _history(window, plan.conv_width))
    recording = cache.is_recording_past(layer)

    if state is not None and length == 1 and not recording and window.shape[-1] >= plan.conv_width:
        o = plan.run(**inputs._asdict(), pool=previous, **weights)
        cache.increase_count(layer, 0)
        return o

    # For assisted decoding the cache keeps the states after the last few tokens and before them.
    kept = range(max(length - 1 - cache.get_recurrent_states_to_keep(layer), 0), length)
    states = empty(inputs.q, plan.state_shape(len(kept) * batch), "float32")
    wanted: dict[str, Any] = {"state_out": Pool(states)}
    if len(kept) > 1:
        positions = [row * length + token for token in kept for row in range(batch)]
        wanted = {"snapshots": Pool(states), "snapshot_at": positions}
    o = plan.run(**inputs._asdict(), state_in=previous, **wanted, **weights)

    # Unless it records them, the cache needs only the last inputs and the number of the others.
    skipped = 0 if recording else max(length - plan.conv_width, 0)
    tail = torch.cat([part[:, skipped:].flatten(2) for part in inputs[:3]], dim=-1)
    cache.update_conv_state(tail.mT, layer, conv_kernel_size=plan.conv_width)
    cache.layers[layer].cumulative_length_linear.add_(skipped)
    cache.update_recurrent_state(list(states.split(batch)), layer)
    return o


def _history(window: Tensor, conv_width: int) -> Tensor | None:
    if conv_width == 1:
        return None
    missing = conv_width - 1 - window.shape[-1]  # a recording cache does not pad a short prompt
    if missing > 0:
        return torch.nn.functional.pad(window, (missing, 0))
    return window[..., -missing:]
