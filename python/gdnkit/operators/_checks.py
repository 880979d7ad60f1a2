"""What is checked, or said, while a graph is being recorded."""

import warnings
from typing import Any

import torch

from gdnkit._arrays import shape_of


def as_operand(name: str, array: Any) -> torch.Tensor:
    shape_of(name, array)
    tensor = array if isinstance(array, torch.Tensor) else torch.as_tensor(array)
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name}: requires a gradient, and gdnkit has no backward pass")
    return tensor


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def warn_while_tracing(message: str, category: type[Warning]) -> None:
    warnings.warn(message, category, stacklevel=1)
