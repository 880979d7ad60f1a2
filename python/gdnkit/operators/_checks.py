"""What is checked, or said, while a graph is being recorded."""

import warnings
from typing import Any

import torch

from gdnkit._arrays import shape_of

_DTYPES = torch.float32, torch.bfloat16, torch.float16, torch.int32, torch.int64, torch.uint8


def as_operand(
    name: str, array: Any, written: bool = False, differentiable: bool = False
) -> torch.Tensor:
    shape_of(name, array)
    if written and not isinstance(array, torch.Tensor):
        raise TypeError(f"{name}: found a NumPy array, expected a tensor for a graph to write to")
    tensor = array if isinstance(array, torch.Tensor) else torch.as_tensor(array.copy())
    if tensor.dtype not in _DTYPES:
        raise TypeError(f"{name}: found dtype {tensor.dtype}, expected one that gdnkit has")
    if tensor.requires_grad and torch.is_grad_enabled() and not differentiable:
        raise ValueError(f"{name}: requires a gradient, which this call cannot give")
    return tensor


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def warn_while_tracing(message: str, category: type[Warning]) -> None:
    warnings.warn(message, category, stacklevel=1)
