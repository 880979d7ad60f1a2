"""A GPU, or the emulator in its place, as the benchmark and the tests use it."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch

import gdnkit
from bench.gpu.emulated_cuda import EmulatedCuda
from gdnkit import _gpu, _rule


class Device(NamedTuple):
    name: str  # cuda, hip or emulator
    cuda: Any  # torch.cuda, or its stand-in
    memory: torch.device

    @property
    def is_emulated(self) -> bool:
        return self.name == "emulator"


def why_unavailable(name: str) -> str | None:
    if name != "emulator" and not (torch.cuda.is_available() and _gpu.platform() == name):
        return f"PyTorch {torch.__version__} sees no {name} device"
    kernels = [kernel for kernel in gdnkit.kernels() if kernel.device == name]
    if not kernels:
        return f"the gdnkit package was built without {name} kernels"
    return None if any(kernel.available for kernel in kernels) else kernels[0].reason


@contextlib.contextmanager
def opened(name: str) -> Iterator[Device]:
    """Inside, plans for "cuda" and the drop-in functions run on this device."""
    if name != "emulator":
        yield Device(name, torch.cuda, torch.device("cuda", torch.cuda.current_device()))
        return
    cuda, memory = EmulatedCuda(), torch.device("cpu")
    with (
        mock.patch.multiple(
            _gpu,
            cuda=cuda,
            platform=lambda: name,
            memory_of=lambda _: memory,
            call=cuda.capturable(_gpu.call),
        ),
        mock.patch.object(_rule, "device_of", lambda _: "cuda:0"),
    ):
        yield Device(name, cuda, memory)
