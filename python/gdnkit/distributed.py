"""Prefill of one long sequence whose tokens are split over the ranks of torch.distributed.

A stretch of tokens maps the state S to A S + B. The kernel yields B when it starts from zeros, and
A when it starts from the identity with values of zero. Ranks exchange A and B, work out the state
that reaches their own stretch, and run it from there.
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any

from gdnkit._arrays import constant, empty, shape_of
from gdnkit._plan import Plan, binding_of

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
    If the ranks disagree or one has a bad argument, all of them raise and the group stays usable.
    """
    import torch
    import torch.distributed as dist

    tokens = {"q": q, "k": k, "v": v, "g": g, "beta": beta, "A_log": A_log, "dt_bias": dt_bias}
    # Whatever may fail on one rank alone comes before the first exchange, which shares the outcome.
    try:
        sequences = _check_arguments(plan, q, initial_state)
        rank, ranks = dist.get_rank(group), dist.get_world_size(group)
        if rank < 0:
            raise ValueError("group: this process is not one of its ranks")
        o = empty(v, shape_of("v", v))
        first_rank = {"o": o, "state_in": initial_state} if rank == 0 else None
        summary = _summarize(plan, tokens, sequences, first_rank)
        summaries = [torch.empty_like(summary) for _ in range(ranks)]
        terms = _terms(plan, sequences)
    except Exception as error:
        if dist.is_initialized() and dist.get_rank(group) >= 0:
            _exchange(f"{type(error).__name__}: {error}", plan, group)
        raise
    _check_agreement(_exchange(terms, plan, group))
    dist.all_gather(summaries, summary, group=group)

    state = summaries[0][..., : plan.value_dim]
    for source in range(1, ranks):
        if source == rank:
            fields = tokens | {"o": o, "state_in": _as_stored(plan, state)}
            binding_of(plan).call("run", fields, 0)
        offset, transition = _split(plan, summaries[source].double())
        # In fp64, out of reach of autocast and TF32; it is one small product per rank.
        state = (transition @ state.double() + offset).float()
    return o, _as_stored(plan, state).contiguous()


def _check_arguments(plan: Plan, q: Tensor, initial_state: Tensor | None) -> int:
    """Returns the number of sequences."""
    import torch

    if not isinstance(plan, Plan):
        raise TypeError(f"plan: found {type(plan).__name__}, expected a Plan")
    if plan.conv_width:
        raise ValueError("plan: found a convolution, whose window crosses ranks; convolve first")
    if plan.gated_norm:
        raise ValueError("plan: found gated_norm; apply Plan.normalize to the outputs instead")
    if plan.precision == "reproducible":
        raise ValueError("plan: found precision reproducible, whose bits a split cannot give")
    if not isinstance(q, torch.Tensor):
        raise TypeError(f"q: found {type(q).__name__}, expected a PyTorch tensor")
    sequences = q.shape[0] if q.ndim == 4 else 1
    states = plan.state_shape(sequences)
    if initial_state is not None and (found := shape_of("initial_state", initial_state)) != states:
        raise ValueError(f"initial_state: found shape {list(found)}, expected {list(states)}")
    return sequences


def _summarize(
    plan: Plan, tokens: dict[str, Any], sequences: int, first_rank: dict[str, Any] | None
) -> Tensor:
    """[B | A], as [N, Hv, K, V + K].

    The first rank knows its incoming state, so its one pass gives the outputs too, and A = 0.
    """
    import torch

    q = tokens["q"]
    shape = sequences, plan.value_heads, plan.key_dim, plan.value_dim + plan.key_dim
    summary: Tensor = q.new_zeros(shape, dtype=torch.float32)
    offset, transition = (_as_stored(plan, part) for part in _split(plan, summary))
    binding_of(plan).call("run", tokens | {"state_out": offset} | (first_rank or {}), 0)
    if first_rank is None:
        square = dataclasses.replace(plan, value_dim=plan.key_dim)
        identity = torch.eye(plan.key_dim, dtype=torch.float32, device=q.device)
        homogeneous = {
            "v": constant(q, (*q.shape[:-2], plan.value_heads, plan.key_dim), 0),
            "state_in": identity.expand(transition.shape),
            "state_out": transition,
        }
        binding_of(square).call("run", tokens | homogeneous, 0)
    return summary


def _split(plan: Plan, summary: Tensor) -> tuple[Tensor, ...]:
    return summary.split_with_sizes([plan.value_dim, plan.key_dim], dim=-1)


def _as_stored(plan: Plan, state: Tensor) -> Tensor:
    """Between [N, Hv, K, V] and the plan's layout, in either direction."""
    return state.mT if plan.state_layout == "vk" else state


def _terms(plan: Plan, sequences: int) -> dict[str, Any]:
    """What all ranks must have in common. Each may have its own device and kernel."""
    terms = {f"plan.{name}": value for name, value in dataclasses.asdict(plan).items()}
    del terms["plan.device"], terms["plan.kernel"]
    scale = plan.key_dim**-0.5 if plan.scale is None else plan.scale
    terms["plan.scale"] = f"{float(scale):.7g}"
    terms["q"] = f"{sequences} sequences"
    return terms


def _exchange(report: str | dict[str, Any], plan: Plan, group: ProcessGroup | None) -> list[Any]:
    """Every rank's terms, or the error that it met."""
    import torch
    import torch.distributed as dist

    reports: list[Any] = [None] * dist.get_world_size(group)
    gpu = binding_of(plan).gpu_index if isinstance(plan, Plan) else None
    with torch.cuda.device(-1 if gpu is None else gpu):  # NCCL sends objects from the current one
        dist.all_gather_object(reports, report, group=group)
    return reports


def _check_agreement(reports: list[Any]) -> None:
    for rank, report in enumerate(reports):
        if isinstance(report, str):
            raise ValueError(f"rank {rank} of the group raised {report}")
    for rank, terms in enumerate(reports):
        for name, first in reports[0].items():
            if terms[name] != first:
                raise ValueError(
                    f"{name}: found {terms[name]} on rank {rank}, expected {first}, as on rank 0"
                )
