"""Runs a call on PyTorch's current stream, with a workspace from PyTorch's allocator.

The GPU is reached only through `cuda`, `platform` and `memory_of`, which tests on the emulator
replace.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import cuda

from gdnkit import _native


def platform() -> str:
    """The library's name for the device."""
    return "hip" if torch.version.hip else "cuda"


def memory_of(device: str) -> torch.device:
    """Where the tensors of a plan for `device` lie."""
    return torch.device(device)


def create(options: dict[str, str], kernel: str | None) -> tuple[_native.Plan, int]:
    """A plan for the GPU that PyTorch calls options["device"], and that GPU's index."""
    if not cuda.is_available():
        raise ValueError(f"device: found {options['device']}, but PyTorch sees no GPU")
    with cuda.device(options["device"]):
        index = cuda.current_device()
        return _native.Plan(options | {"device": platform()}, kernel, index), index


def call(function: Callable[..., None], arrays: dict[str, Any], index: int) -> None:
    memory = memory_of(f"cuda:{index}")
    arrays = arrays.copy()
    status_word = _address_of_status(arrays.pop("status_word", None), memory)
    # The allocator reuses memory in stream order, so this may be freed once the kernels are queued.
    workspace = torch.empty(0, dtype=torch.uint8, device=memory)

    def launch(size: int) -> tuple[int, int, int]:
        return workspace.resize_(size).data_ptr(), cuda.current_stream().cuda_stream, status_word

    with cuda.device(index):
        function(arrays, 0, launch)


def _address_of_status(status: Any, memory: torch.device) -> int:
    if status is None:
        return 0
    if not isinstance(status, torch.Tensor):
        raise TypeError(f"status_word: found {type(status).__name__}, expected a PyTorch tensor")
    if status.dtype != torch.int32 or status.device != memory or status.numel() == 0:
        raise ValueError(
            f"status_word: found {status.numel()} of {status.dtype} on {status.device}, "
            f"expected one int32 on {memory}"
        )
    return status.data_ptr()
