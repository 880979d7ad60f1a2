"""flash-linear-attention's intermediate states: the one that enters each chunk."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gdnkit._arrays import empty, full, namespace_of, shape_of
from gdnkit._plan import Plan, binding_of


def chunk_capacity(tokens: int, sequences: int, chunk_size: int) -> int:
    """Enough for any cu_seqlens, by flash-linear-attention's formula."""
    return max((tokens + chunk_size - 1) // chunk_size + sequences - 1, 0)


def run_with_chunk_states(
    plan: Plan, fields: dict[str, Any], results: Sequence[Any], chunk_size: int, static: bool
) -> Any:
    """A sequence's first chunk starts from its initial state; the others start from snapshots.

    With `static`, no index comes back from the device, so the call can be captured in a graph.
    """
    k, initial_state, cu_seqlens = fields["k"], fields["state_in"], fields["cu_seqlens"]
    shape_of("k", k)
    xp, place = namespace_of(k)
    batch, length = fields["q"].shape[:2]
    if cu_seqlens is None:
        bounds = xp.arange(batch + 1, **place) * length
    else:  # clipped, so that bad bounds reach the library's check instead of a huge allocation
        bounds = xp.asarray(cu_seqlens.clip(0, length), dtype=xp.int64, **place)
    counts = (bounds[1:] - bounds[:-1] + chunk_size - 1).clip(0) // chunk_size
    first_chunks = xp.zeros_like(bounds)
    first_chunks[1:] = counts.cumsum(0)
    if cu_seqlens is None:
        total = batch * chunk_capacity(length, 1, chunk_size)
    else:
        total = chunk_capacity(length, len(counts), chunk_size) if static else int(first_chunks[-1])

    # A spare row takes the initial states of the sequences without a chunk.
    shape = plan.state_shape(total + 1)
    states = full(k, shape, 0, None) if static else empty(k, shape)
    chunks = xp.arange(total, **place)
    owners = xp.searchsorted(first_chunks, chunks, side="right") - 1
    offsets = (chunks - first_chunks[owners]) * chunk_size
    fields["snapshots"] = states[:total]
    fields["snapshot_at"] = bounds[owners] + offsets - 1
    fields["snapshot_slots"] = xp.where((owners < len(counts)) & (offsets > 0), chunks, -1)
    binding_of(plan).call("run", fields, 0, results if static else [*results, states])

    rows = xp.where(counts > 0, first_chunks[:-1], total).clip(0, total)
    if initial_state is None:  # a plain 0 would be copied from the host, which no graph captures
        initial_state = full(states, shape[1:], 0, None)
    elif xp is not np:
        initial_state = xp.as_tensor(initial_state).to(states.dtype)
    states[rows] = initial_state
    return states[:total].reshape(batch, total // max(batch, 1), *shape[1:])
