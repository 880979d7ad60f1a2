"""Runs a call on PyTorch's current stream, with a workspace from PyTorch's allocator."""

from collections.abc import Callable
from typing import Any

import torch

from gdnkit import _native


def create(options: dict[str, str], kernel: str | None) -> tuple[_native.Plan, int]:
    """A plan for the GPU that PyTorch calls options["device"], and that GPU's index."""
    if not torch.cuda.is_available():
        raise ValueError(f"device: found {options['device']}, but PyTorch sees no GPU")
    with torch.cuda.device(options["device"]):
        index = torch.cuda.current_device()
        device = "hip" if torch.version.hip else "cuda"
        return _native.Plan(options | {"device": device}, kernel, index), index


def call(function: Callable[..., None], arrays: dict[str, Any], index: int) -> None:
    status = arrays.pop("status_word", None)
    device = torch.device("cuda", index)
    if status is not None and (status.dtype != torch.int32 or status.device != device):
        raise ValueError(f"status_word: found {status.type()}, expected int32 on {device}")
    # The allocator reuses memory in stream order, so this may be freed once the kernels are queued.
    workspace = torch.empty(0, dtype=torch.uint8, device=device)

    def launch(size: int) -> tuple[int, int, int]:
        word = 0 if status is None else status.data_ptr()
        return workspace.resize_(size).data_ptr(), torch.cuda.current_stream().cuda_stream, word

    with torch.cuda.device(device):
        function(arrays, 0, launch)
