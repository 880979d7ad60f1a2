"""Times one cell: every peer is checked against gdnkit, then they take turns."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from bench.cells import Cell, make_work
from bench.compare import Mismatch, distance
from bench.peers import Peer, pytorch

_TURN_SECONDS = 0.015
_LONG_SECONDS = 1.0  # a call that takes this long is timed once


def measure(cell: Cell, peers: Sequence[Peer], rounds: int) -> dict[str, float]:
    """Seconds a call in each best turn. The first of `peers` is the one the others must equal."""
    work = make_work(cell)
    tolerance = 1e-4 if cell.dtype == torch.float32 else 2e-2
    expected: tuple[Tensor, ...] = ()
    calls, samples = {}, {}
    for peer in peers:
        if not peer.takes(cell):
            continue
        job = peer.job(work, cell.threads)
        steps = itertools.cycle(job.steps)
        settle()
        first = _turn(steps, 0, cell.device)
        expected = expected or tuple(x.float().clone() for x in job.results())
        for name, found, wanted in zip(("o", "state"), job.results(), expected, strict=True):
            error = distance(found, wanted)
            if not error <= tolerance:
                raise Mismatch(f"{cell}: {name} of {peer.name} is off by {error:.1e}")
        is_long = first > _LONG_SECONDS and cell.device == "cpu"  # a GPU's first call compiles
        samples[peer.name] = [first] if is_long else []
        if not is_long:
            calls[peer.name] = steps, first < 2 * _TURN_SECONDS

    for _, (name, (steps, is_short)) in itertools.product(range(rounds), calls.items()):
        settle()
        if is_short:
            _turn(steps, _TURN_SECONDS / 5, cell.device)  # wakes threads and warms caches
        samples[name].append(_turn(steps, _TURN_SECONDS, cell.device))
    return {name: min(times) for name, times in samples.items()}


def errors(cell: Cell, peers: Sequence[Peer]) -> dict[str, list[float]]:
    """The distances of each peer's o and states from those of the fp64 kernel."""
    work = make_work(cell)
    expected, found = pytorch.reference(work), {}
    for peer in peers:
        if peer.takes(cell):
            job = peer.job(work, cell.threads)
            job.steps[0]()
            found[peer.name] = list(map(distance, job.results(), expected))
    return found


def settle() -> None:
    """Waits until the previous peer's idle threads have stopped spinning."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(0.005)
        if time.process_time() - used < 0.001:
            return


def _turn(steps: Iterator[Callable[[], object]], seconds: float, device: str) -> float:
    """Mean seconds a call, over at least one call and at least `seconds`."""
    count, start = 0, time.perf_counter()
    while count == 0 or time.perf_counter() - start < seconds:
        next(steps)()
        count += 1
    if device != "cpu":
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / count
