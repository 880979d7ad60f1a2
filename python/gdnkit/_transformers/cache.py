"""Runs the fused layer against a transformers cache, which stays usable by the original code.

The cache holds W raw inputs per channel, of which the oldest is never read again.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from gdnkit._arrays import empty
from gdnkit._operands import Pool
from gdnkit._plan import Plan
from gdnkit._transformers.fallback import Obstacle
from gdnkit._transformers.families import Projections


def run(plan: Plan, inputs: Projections, **operands: Any) -> Tensor:
    """The library refuses a call before it writes, so the original code can still take over."""
    q, k, v, g, beta, z = inputs
    try:
        return plan.run(q, k, v, g, beta, z=z, **operands)
    except (TypeError, ValueError) as error:
        message: str = error.args[0]
        if message.startswith("cu_seqlens"):
            raise ValueError(message.replace("cu_seqlens", "cu_seq_lens_q")) from None
        raise Obstacle(message) from None


def run_cached(
    plan: Plan, inputs: Projections, weights: dict[str, Any], cache: Any, layer: int
) -> Tensor:
    batch, length = inputs.q.shape[:2]
    entry, previous = cache.layers[layer], None
    if entry.has_previous_state[0]:
        window = entry.conv_states[0]
        previous = Pool(entry.recurrent_states[0], _history(window, plan.conv_width))
        if length == 1 and not entry.record_past and window.shape[-1] >= plan.conv_width:
            o = run(plan, inputs, pool=previous, **weights)
            _count(entry, 1)
            return o

    # For assisted decoding the cache keeps the states after the last few tokens and before them.
    earlier = getattr(entry, "recurrent_states_to_keep", 0) if entry.record_past else 0
    kept = min(earlier + 1, length) if earlier else 1
    states = empty(inputs.q, plan.state_shape(kept * batch), "float32")
    wanted: dict[str, Any] = {"state_out": Pool(states)}
    if kept > 1:
        positions = _row_ends(inputs.q) + torch.arange(1 - kept, 1, device=states.device)[:, None]
        wanted = {"snapshots": Pool(states), "snapshot_at": positions.flatten()}
    o = run(plan, inputs, state_in=previous, **wanted, **weights)

    # Unless it records them, the cache needs only the last inputs and the number of the others.
    start = 0 if entry.record_past else -plan.conv_width
    tail = torch.cat([part[:, start:].flatten(2) for part in inputs[:3]], dim=-1)
    cache.update_conv_state(tail.mT, layer, conv_kernel_size=plan.conv_width)
    _count(entry, length - tail.shape[1])
    cache.update_recurrent_state(list(states.split(batch)) if kept > 1 else states, layer)
    return o


def run_packed(
    plan: Plan, inputs: Projections, weights: dict[str, Any], cache: Any, layer: int, bounds: Tensor
) -> Tensor:
    """Each row of the cache is left at the end of its last sample."""
    flat = Projections(*(part.flatten(0, 1) for part in inputs))
    if cache is None:
        return run(plan, flat, cu_seqlens=bounds, **weights)
    batch, length = inputs.q.shape[:2]
    states = empty(inputs.q, plan.state_shape(batch), "float32")
    window = inputs.q.new_zeros(batch, weights["conv_weight"].shape[0], plan.conv_width)
    ends = Pool(states, _history(window, plan.conv_width))
    o = run(
        plan, flat, cu_seqlens=bounds, snapshots=ends, snapshot_at=_row_ends(inputs.q), **weights
    )
    cache.update_conv_state(window, layer, conv_kernel_size=plan.conv_width)
    _count(cache.layers[layer], length - plan.conv_width)
    cache.update_recurrent_state(states, layer)
    return o


def _row_ends(tokens: Tensor) -> Tensor:
    batch, length = tokens.shape[:2]
    return torch.arange(1, batch + 1, device=tokens.device) * length - 1


def _count(entry: Any, tokens: int) -> None:
    if hasattr(entry, "cumulative_length_linear"):  # from transformers 5.25 on
        entry.cumulative_length_linear.add_(tokens)


def _history(window: Tensor, conv_width: int) -> Tensor | None:
    if conv_width == 1:
        return None
    missing = conv_width - 1 - window.shape[-1]  # a recording cache does not pad a short prompt
    return pad(window, (missing, 0)) if missing > 0 else window[..., -missing:]
