"""As much of torch.cuda as gdnkit and its GPU tests use, for the emulator and tensors on the host.

Work runs at once, whatever its stream. A graph replays PyTorch's operations and kernels' launches
on the tensors that it captured, and refuses what would need the host.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

Step = Callable[[], object]


class Stream:
    @property
    def cuda_stream(self) -> int:
        return id(self)

    def wait_stream(self, other: "Stream") -> None:
        pass


class Event:
    def __init__(self, enable_timing: bool) -> None:
        self.seconds = 0.0

    def record(self) -> None:
        self.seconds = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        return 1e3 * (end.seconds - self.seconds)


class Graph:
    def __init__(self) -> None:
        self.steps: list[Step] = []

    def replay(self) -> None:
        for step in self.steps:
            step()


class EmulatedCuda:
    Stream, Event, CUDAGraph = Stream, Event, Graph

    def __init__(self) -> None:
        self._stream = Stream()
        self._capturing: Graph | None = None

    def is_available(self) -> bool:
        return True

    def synchronize(self) -> None:
        if self._capturing:
            raise RuntimeError("a wait cannot be captured")

    def current_device(self) -> int:
        return 0

    def current_stream(self) -> Any:
        return self._stream

    def device(self, device: str | int) -> contextlib.AbstractContextManager[None]:
        index = device if isinstance(device, int) else torch.device(device).index
        if index not in (None, 0):
            raise RuntimeError("invalid device ordinal")
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def stream(self, stream: Any) -> Iterator[None]:
        outer, self._stream = self._stream, stream
        try:
            yield
        finally:
            self._stream = outer

    @contextlib.contextmanager
    def graph(self, graph: Graph) -> Iterator[None]:
        self._capturing = graph
        try:
            with self.stream(Stream()), _Recorder(graph.steps):
                yield
        finally:
            self._capturing = None

    def capturable(self, launch: Callable[..., None]) -> Callable[..., None]:
        """Wraps a function that launches kernels, so that a capture records it and runs nothing."""

        def enqueue(*args: Any, **kwargs: Any) -> None:
            if self._capturing:
                self._capturing.steps.append(lambda: launch(*args, **kwargs))
            else:
                launch(*args, **kwargs)

        return enqueue


class _Recorder(TorchDispatchMode):
    """Operations run too, for the shapes of their results, except those that write in place."""

    def __init__(self, steps: list[Step]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._steps = steps

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with self:  # a real capture sees what lies inside these
            if func.namespace == "gdnkit":
                host = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
                return func.redispatch(host, *args, **kwargs or {})
            if (parts := func.decompose(*args, **kwargs or {})) is not NotImplemented:
                return parts
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("reading a tensor on the host cannot be captured")
        if _copies_from_host(func, args):
            raise RuntimeError("a copy from the host cannot be captured")
        step = functools.partial(func, *args, **kwargs or {})
        if torch.Tag.inplace_view not in func.tags and func._schema.is_mutable:
            self._steps.append(step)
            return args[0]
        results = step()
        if not func.is_view:
            self._steps.append(lambda: _pytree.tree_map(torch.Tensor.copy_, results, step()))
        return results


def _copies_from_host(func: Any, args: Any) -> bool:
    """A list or a NumPy array that becomes a tensor, or a plain number assigned to chosen rows."""
    if func is torch.ops.aten.index_put_.default:
        return bool(args[2].ndim == 0)
    return func is torch.ops.aten.lift_fresh.default and bool(args[0].ndim > 0)
