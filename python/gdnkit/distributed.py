"""Prefill of one long sequence whose tokens are split over the ranks of torch.distributed.

A stretch of tokens maps the state S to A S + B. The kernel yields B when it starts from zeros, and
A when it starts from the identity with values of zero. Ranks exchange A and B, work out the state
that reaches their own stretch, and run it from there.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from gdnkit._arrays import constant, shape_of
from gdnkit._plan import Plan

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

__all__ = ["prefill"]


def prefill(
    plan: Plan,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None,
    beta: Tensor,
    *,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    initial_state: Tensor | None = None,
    group: ProcessGroup | None = None,
) -> tuple[Tensor, Tensor]:
    """Runs this rank's tokens as they would run after those of all lower ranks.

    Every rank of `group` calls this with an equal plan and its own stretch, of any length: tokens
    as [T, H, D], or as [N, T, H, D] for N sequences that are all split at the same places.
    `initial_state` precedes the whole sequence, so only the first rank reads it.

    Returns this rank's outputs, and on every rank the fp32 state after the last rank's tokens.
    """
    import torch
    import torch.distributed as dist

    if plan.conv_width:
        raise ValueError("plan: found a convolution, whose window crosses ranks; convolve first")
    if plan.gated_norm:
        raise ValueError("plan: found gated_norm; apply Plan.normalize to the outputs instead")
    if plan.precision == "reproducible":
        raise ValueError("plan: found precision reproducible, whose bits a split cannot give")
    if not isinstance(q, torch.Tensor):
        raise TypeError(f"q: found {type(q).__name__}, expected a PyTorch tensor")
    token_axes = shape_of("q", q)[:-2]
    sequences = token_axes[0] if len(token_axes) == 2 else 1
    if initial_state is not None and initial_state.shape != plan.state_shape(sequences):
        raise ValueError(
            f"initial_state: found shape {list(initial_state.shape)}, "
            f"expected {list(plan.state_shape(sequences))}"
        )
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    if rank < 0:
        raise ValueError("group: this process is not one of its ranks")
    gates: dict[str, Any] = {"A_log": A_log, "dt_bias": dt_bias}
    tokens = {"q": q, "k": k, "v": v, "g": g, "beta": beta, **gates}

    def as_stored(state: Tensor) -> Tensor:
        """Between [N, Hv, K, V] and the plan's layout, in either direction."""
        return state.mT if plan.state_layout == "vk" else state

    shape = sequences, plan.value_heads, plan.key_dim, plan.value_dim + plan.key_dim
    summary = q.new_zeros(shape, dtype=torch.float32)
    widths = [plan.value_dim, plan.key_dim]
    offset, transition = map(as_stored, summary.split_with_sizes(widths, dim=-1))
    if rank == 0:  # it knows its incoming state, so its one pass gives the outputs and A = 0
        o = plan.run(q, k, v, g, beta, state_in=initial_state, state_out=offset, **gates)
    else:
        plan._call(plan._compiled.run, tokens | {"state_out": offset}, 0)
        square = dataclasses.replace(plan, value_dim=plan.key_dim)
        identity = torch.eye(plan.key_dim, dtype=torch.float32, device=q.device)
        homogeneous = {
            "v": constant(q, (*token_axes, plan.value_heads, plan.key_dim), 0),
            "state_in": identity.expand(transition.shape),
            "state_out": transition,
        }
        square._call(square._compiled.run, tokens | homogeneous, 0)

    summaries = [torch.empty_like(summary) for _ in range(ranks)]
    dist.all_gather(summaries, summary, group=group)

    state = summaries[0][..., : plan.value_dim]
    for source in range(1, ranks):
        if source == rank:
            o = plan.run(q, k, v, g, beta, state_in=as_stored(state), **gates)
        offset, transition = summaries[source].double().split_with_sizes(widths, dim=-1)
        # In fp64, out of reach of autocast and TF32; it is one small product per rank.
        state = (transition @ state.double() + offset).float()
    return o, as_stored(state).contiguous()
