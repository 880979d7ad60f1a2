"""The implementations that are compared. Each leaves the new states where it found the old."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bench.cells import Cell, Model, Work


class Job(NamedTuple):
    """A cell's work, set up for one peer. Outputs start as zeros, so that their pages exist."""

    steps: Sequence[Callable[[], object]]  # the timed call, once for each copy of the states
    results: Callable[[], tuple[Tensor, Tensor]]  # o and the states, after steps[0] has run once


class Peer(NamedTuple):
    name: str
    version: str
    prepare: Callable[[Work, int], Job]  # takes the number of threads
    packs: bool = True  # takes sequences of different lengths in one call
    supports: Callable[[Model], bool] = lambda model: True
    device: str = "cpu"
    dtypes: tuple[torch.dtype, ...] = (torch.float32,)

    def takes(self, cell: Cell) -> bool:
        return (
            self.device == cell.device and cell.dtype in self.dtypes and self.supports(cell.model)
        )

    def job(self, work: Work, threads: int) -> Job:
        runs = [work] if self.packs else list(work.runs())
        return one_after_another([self.prepare(run, threads) for run in runs])


def copies_of(state: Tensor, count: int) -> tuple[Tensor, ...]:
    return state.repeat(count, 1, 1, 1).contiguous().chunk(count)


def one_after_another(jobs: list[Job]) -> Job:
    if len(jobs) == 1:
        return jobs[0]

    def step(copy: int) -> Callable[[], object]:
        return lambda: [job.steps[copy]() for job in jobs]

    def results() -> tuple[Tensor, Tensor]:
        outputs, states = zip(*(job.results() for job in jobs), strict=True)
        return torch.cat(outputs), torch.cat(states)

    return Job([step(copy) for copy in range(len(jobs[0].steps))], results)
