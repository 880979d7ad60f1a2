"""Plans for code that a compiler traces, which can neither make one nor put one in a graph."""

import ast
import functools
import json
from typing import Any

import torch

from gdnkit import _native
from gdnkit._plan import Plan
from gdnkit._tracing import is_compiling


def described(description: str, **changes: Any) -> Plan:
    """From the JSON that stands for it in a graph."""
    return _described(description, tuple(changes.items()), _native.kernel_from_environment())


@functools.lru_cache(maxsize=256)
def _described(description: str, changes: tuple[Any, ...], forced_kernel: bytes) -> Plan:
    return Plan(**json.loads(description) | dict(changes))


def shared_plan(options: dict[str, Any]) -> Plan:
    plan: Plan | str
    if is_compiling():
        texts = [f"{name}={value!r}" for name, value in options.items()]
        plan = getattr(_TracedPlans, _make_while_tracing(*texts))
    else:
        plan = _plan_or_reason(tuple(options.items()), _native.kernel_from_environment())
    if isinstance(plan, str):
        raise ValueError(plan)
    return plan


@functools.lru_cache(maxsize=256)
def _plan_or_reason(options: tuple[tuple[str, Any], ...], forced_kernel: bytes) -> Plan | str:
    try:
        return Plan(**dict(options))
    except ValueError as error:
        return str(error)


class _TracedPlans:
    """A compiler cannot use a plan that it is handed, but it can look one up."""


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _make_while_tracing(*options: str) -> str:
    """The options come as text, since a compiler would make a symbol of a number that changes."""
    pairs = (option.partition("=") for option in options)
    values = tuple((name, ast.literal_eval(value)) for name, _, value in pairs)
    plan = _plan_or_reason(values, _native.kernel_from_environment())
    setattr(_TracedPlans, name := f"plan_{id(plan)}", plan)
    return name
