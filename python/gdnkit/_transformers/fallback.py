"""How a call comes to run transformers' own code, and says so."""

import warnings

import torch


class Obstacle(Exception):
    """Its one argument says why the original code has to run. Nothing has been written yet."""


class Fallback:
    """Shared by a model's layers, so that each reason for the original code is told once."""

    def __init__(self) -> None:
        self._told: set[str] = set()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def tell(fallback: Fallback, reason: str) -> None:
    if reason not in fallback._told:
        fallback._told.add(reason)
        warnings.warn(f"gdnkit is running the original layers: {reason}", stacklevel=2)
