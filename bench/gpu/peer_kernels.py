"""Gets the peer's Triton kernels ready: compiled on all cores for a GPU, or else interpreted.

Autotuning compiles some hundreds of variants one after another. So first several processes, each
running this module, put a share of them into Triton's cache. The autotuning itself is unchanged.
"""

import contextlib
import os
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from bench.gpu.cases import CASES, make_tensors
from bench.gpu.peer import PEER

MOST_WORKERS = 12
WORKER_BYTES = 4 << 30  # of the GPU's memory
MOST_SECONDS = 100


def compile_ahead() -> None:
    """What fails or is late here is compiled when it is first called."""
    torch.cuda.empty_cache()
    cores, free_bytes = len(os.sched_getaffinity(0)), torch.cuda.mem_get_info()[0]
    shares = min(MOST_WORKERS, cores, free_bytes // WORKER_BYTES)
    if shares < 2:
        return
    print(f"compiling the kernels of {PEER.name} in {shares} processes", file=sys.stderr)
    deadline = time.monotonic() + MOST_SECONDS
    workers = [
        subprocess.Popen([sys.executable, "-m", __name__, str(share), str(shares)])
        for share in range(shares)
    ]
    for worker in workers:
        try:
            worker.wait(deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            worker.kill()
            worker.wait()


@contextlib.contextmanager
def interpreted(emulated_cuda: Any) -> Iterator[None]:
    """On tensors of the host, and captured by the emulator's graphs."""
    with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
        import triton.language as tl
        from triton.runtime.interpreter import GridExecutor

        def tensor_range(*bounds: Any) -> Iterator[Any]:
            """A compiled kernel's loop counter is a tensor, and one kernel relies on that."""
            return (tl.full((), index, tl.int32) for index in range(*bounds))

        with (
            mock.patch.object(
                GridExecutor, "__call__", emulated_cuda.capturable(GridExecutor.__call__)
            ),
            mock.patch("fla.ops.common.chunk_delta_h.range", tensor_range),
            _trying(lambda configs: configs[:1]),
        ):
            yield


@contextlib.contextmanager
def _trying(choose: Callable[[list[Any]], list[Any]]) -> Iterator[None]:
    """Autotuning runs the chosen configurations once each, and neither times nor stores them."""
    from triton.runtime.autotuner import Autotuner

    def untimed(call: Callable[[], None], quantiles: Any) -> list[float]:
        call()
        return [0.0]

    prune = Autotuner.prune_configs
    with mock.patch.multiple(
        Autotuner,
        prune_configs=lambda self, arguments: choose(prune(self, arguments)),
        do_bench=staticmethod(untimed),
        check_disk_cache=lambda self, key, configs, try_all: try_all(),
    ):
        yield


def _compile_share(share: int, shares: int) -> None:
    with torch.no_grad(), _trying(lambda configs: configs[share % len(configs) :: shares]):
        for case in CASES:
            try:
                PEER.prepare(case, make_tensors(case, torch.device("cuda")), 1)(0)
            except Exception as error:
                print(case, *traceback.format_exception_only(error), end="", file=sys.stderr)


if __name__ == "__main__":
    _compile_share(*map(int, sys.argv[1:]))
