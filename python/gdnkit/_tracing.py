"""Tells when a call has to go through a registered operator, for PyTorch to see it."""

import sys
from collections.abc import Iterable
from typing import Any

from numpy import ndarray


def is_traced(array: Any) -> bool:
    """Under torch.compile, torch.export, make_fx or any other dispatch mode."""
    if isinstance(array, ndarray) or (torch := sys.modules.get("torch")) is None:
        return False
    if torch.compiler.is_dynamo_compiling():
        return True
    if torch._C._len_torch_dispatch_stack():
        return True
    # Modes that come before the dispatcher are slow to ask for, and bring a function mode.
    if not torch._C._len_torch_function_stack():
        return False
    return bool(torch._ops._len_torch_dispatch_stack_pre_dispatch())


def needs_gradient(operands: Iterable[Any]) -> bool:
    """It is asked only once the library has refused a call, so that inference pays nothing."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.is_grad_enabled():
        return False
    parts = [part for each in operands for part in (each if isinstance(each, tuple) else (each,))]
    return any(isinstance(part, torch.Tensor) and part.requires_grad for part in parts)


def is_compiling() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()
