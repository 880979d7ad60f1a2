"""Times a graph's replay, and checks what it computed against gdnkit's CPU kernels."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bench.compare import Mismatch, distance
from bench.gpu import ours
from bench.gpu.cases import Case, Implementation, Tensors, make_tensors
from bench.gpu.device import Device

Record = dict[str, Any]

RESULTS = "o", "state", "history of q", "history of k", "history of v"
TOLERANCE = 3e-2  # for 16-bit products
ROUNDS = 7
ROUND_MILLISECONDS = 20


def measure(device: Device, case: Case, implementation: Implementation) -> Record:
    tensors = make_tensors(case, device.memory)
    turns = 1 if device.is_emulated else case.turns(_cache_bytes())
    step = implementation.prepare(case, tensors, turns + 1)
    step(turns)  # compiles and loads the kernels, on a spare turn
    graph, results = _captured(device, step, turns)
    results[0].zero_()  # o has to come from the graph
    graph.replay()
    _compare(results, _expected(case, tensors, implementation.rolls_back))
    return {
        "workload": case.workload,
        "implementation": implementation.name,
        "precision": implementation.precision(case),
        "key_heads": case.key_heads,
        "value_heads": case.value_heads,
        "batch": case.batch,
        "tokens": case.tokens,
        "us_per_call": round(_microseconds(device, graph) / turns, 2),
    }


def measure_copy(device: Device) -> Record:
    """Bytes read and written both count."""
    size, turns = 1 << 20 if device.is_emulated else 1 << 30, 4
    source, target = torch.randn(2, size // 4, device=device.memory)
    graph, _ = _captured(device, lambda turn: [target.copy_(source)], turns)
    microseconds = _microseconds(device, graph) / turns
    return {
        "workload": "copy",
        "implementation": "copy",
        "precision": "exact",
        "memory_gb_s": round(2 * size / microseconds / 1e3, 1),
        "us_per_call": round(microseconds, 2),
    }


def _cache_bytes() -> int:
    """AMD's largest cache lies behind the L2, and is not reported."""
    if torch.version.hip:
        return 256 << 20
    return int(torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size)


def _captured(
    device: Device, step: Callable[[int], Sequence[Tensor]], turns: int
) -> tuple[Any, Sequence[Tensor]]:
    graph = device.cuda.CUDAGraph()
    with device.cuda.graph(graph):
        for turn in range(turns - 1):
            step(turn)
        results = step(turns - 1)
    return graph, results


def _expected(case: Case, tensors: Tensors, rolls_back: bool) -> Sequence[Tensor]:
    if case.workload == "verify-chain" and not rolls_back:
        case = case._replace(workload="decode")
    on_host = {name: value.cpu() for name, value in tensors.items()}
    return ours.on("cpu").prepare(case, on_host, 1)(0)


def _compare(results: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    for name, (found, wanted) in zip(RESULTS, zip(results, expected, strict=True), strict=False):
        error = distance(found, wanted.to(found.device).float())
        if not error <= TOLERANCE:
            raise Mismatch(f"{name} is off by {error:.1e}")


def _microseconds(device: Device, graph: Any) -> float:
    """Of one replay: the median of several rounds."""

    def milliseconds(replays: int) -> float:
        start, end = (device.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(replays):
            graph.replay()
        end.record()
        device.cuda.synchronize()
        return float(start.elapsed_time(end)) / replays

    first = milliseconds(1)
    if device.is_emulated:
        return 1e3 * first
    replays = math.ceil(ROUND_MILLISECONDS / first)
    return 1e3 * statistics.median(milliseconds(replays) for _ in range(ROUNDS))
