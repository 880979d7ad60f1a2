"""Switches the linear-attention layers of a loaded transformers model to the fused layer."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from gdnkit._plan import Precision

if TYPE_CHECKING:
    from torch.nn import Module

    from gdnkit._transformers.forward import FusedForward


class Acceleration:
    """What `accelerate` switched. Leaving it as a context manager undoes the switch."""

    def __init__(self, forwards: dict[str, FusedForward], kernels: list[str]) -> None:
        self._forwards = forwards
        self._kernels = kernels

    @property
    def layers(self) -> tuple[str, ...]:
        """The names of the modules that this still switches, as in `model.named_modules()`."""
        return tuple(name for name, forward in self._forwards.items() if forward.active)

    def undo(self) -> None:
        """Gives the layers their original code back."""
        for forward in self._forwards.values():
            forward.remove()
        self._forwards = {}

    def __enter__(self) -> Acceleration:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()

    def __repr__(self) -> str:
        if not self.layers:
            return "gdnkit: no layers switched"
        modules = (forward.layer for forward in self._forwards.values())
        classes = ", ".join(sorted({type(module).__name__ for module in modules}))
        return (
            f"gdnkit: switched {len(self.layers)} {classes} to {', '.join(self._kernels)}: "
            + ", ".join(name or "(the module itself)" for name in self.layers)
        )


def accelerate(
    model: Module, *, precision: Precision = "precise", kernel: str | None = None
) -> Acceleration:
    """Runs everything between each linear-attention layer's projections as one gdnkit call.

    It knows Qwen3.5 (dense and MoE), Qwen3-Next, Kimi Linear and OLMo Hybrid, and changes only
    this model. Weights, caches and `state_dict` stay as they are. Calls that may need gradients
    run the original code, with one warning.
    """
    import torch

    from gdnkit._transformers.families import FAMILIES, family_of
    from gdnkit._transformers.forward import Fallback, FusedForward

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model: found {type(model).__name__}, expected a torch.nn.Module")
    modules = {name: module for name, module in model.named_modules() if family_of(module)}
    if not modules:
        raise ValueError(
            f"model: found no linear-attention layer in {type(model).__name__}, "
            f"expected one of transformers' {', '.join(FAMILIES)}"
        )

    # Every layer is checked before any is switched.
    fallback = Fallback()
    forwards = {
        name: FusedForward(module, precision, kernel, fallback) for name, module in modules.items()
    }
    for forward in forwards.values():
        forward.install()

    plans = {forward.plan for forward in forwards.values()}
    chosen = {plan.kernel_for(length).name for plan in plans for length in (1, 1 << 20)}
    acceleration = Acceleration(forwards, sorted(chosen))
    logging.getLogger("gdnkit").info("%s", acceleration)
    return acceleration
