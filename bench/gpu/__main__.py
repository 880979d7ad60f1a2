"""Times gdnkit, a copy and flash-linear-attention on a GPU, and prints a JSON line for each."""

import argparse
import contextlib
import functools
import json
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import NamedTuple, TextIO

import torch

from bench.gpu import ours, peer_kernels
from bench.gpu.cases import CASES, TINY_CASES, Implementation
from bench.gpu.device import Device, opened, why_unavailable
from bench.gpu.measure import Record, measure, measure_copy
from bench.gpu.peer import PEER


class Task(NamedTuple):
    name: str
    run: Callable[[], Record | None]


def tasks_for(device: Device) -> list[Task]:
    """The peer comes last, since its kernels take minutes to compile."""

    def measuring(implementation: Implementation) -> list[Task]:
        run = functools.partial(measure, device, implementation=implementation)
        cases = TINY_CASES if device.is_emulated else CASES
        return [Task(f"{implementation.name} {c}", functools.partial(run, c)) for c in cases]

    copy = Task("copy", lambda: measure_copy(device))
    compiling = [] if device.is_emulated else [Task("compiling", peer_kernels.compile_ahead)]
    return [copy, *measuring(ours.on("cuda")), *compiling, *measuring(PEER)]


def run_tasks(device: Device, tasks: Sequence[Task], first: int, output: TextIO) -> bool:
    """Whether all succeeded."""
    failed = []
    for index, task in list(enumerate(tasks))[first:]:
        print(task.name, file=sys.stderr, flush=True)
        try:
            if record := task.run():
                print(json.dumps(record), file=output, flush=True)
        except Exception:
            traceback.print_exc()
            failed.append(task.name)
            if not is_usable(device):
                rest = [sys.executable, "-m", "bench.gpu", device.name, f"--first={index + 1}"]
                subprocess.run(rest, stdout=output)
                break
    if failed:
        print("failed:", ", ".join(failed), file=sys.stderr)
    return not failed


def is_usable(device: Device) -> bool:
    """After a kernel's fault or a broken capture, only a new process can use the GPU."""
    try:
        with device.cuda.graph(device.cuda.CUDAGraph()):
            torch.zeros(1, device=device.memory)
        torch.rand(1, device=device.memory).item()
    except RuntimeError:
        return False
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("device", choices=["cuda", "hip", "emulator"])
    parser.add_argument("--first", type=int, default=0, metavar="N", help="skip N tasks")
    args = parser.parse_args()
    if reason := why_unavailable(args.device):
        sys.exit(f"bench.gpu: {reason}")

    # Whatever a library or a compiler prints goes to standard error.
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    with torch.no_grad(), opened(args.device) as device, contextlib.ExitStack() as stack:
        if device.is_emulated:
            stack.enter_context(peer_kernels.interpreted(device.cuda))
        return 0 if run_tasks(device, tasks_for(device), args.first, output) else 1


if __name__ == "__main__":
    sys.exit(main())
