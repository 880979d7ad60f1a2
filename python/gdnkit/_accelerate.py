"""Switches the linear-attention layers of a loaded transformers model to the fused layer."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from gdnkit._plan import Plan, Precision, kernels

if TYPE_CHECKING:
    from torch.nn import Module

    from gdnkit._transformers.forward import FusedForward


class Acceleration:
    """What `accelerate` switched. Leaving it as a context manager undoes the switch."""

    def __init__(
        self, forwards: dict[str, FusedForward], kernels: list[str], model: Module | None = None
    ) -> None:
        self._model = model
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
        if self._model is not None:
            _update_hooks(self._model)
        self._forwards, self._model = {}, None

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

    It switches only this model. Weights, caches and `state_dict` stay as they are. A call that
    finds a part of the layer changed or watched, or may need gradients on a GPU, runs the original
    code with one warning.
    """
    import torch

    from gdnkit._transformers.fallback import Fallback
    from gdnkit._transformers.families import FAMILIES, family_of

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model: found {type(model).__name__}, expected a torch.nn.Module")
    modules = {name: module for name, module in model.named_modules() if family_of(module)}
    if not modules:
        raise ValueError(
            f"model: found no linear-attention layer in {type(model).__name__}, "
            f"expected one of transformers' {', '.join(name for _, name in FAMILIES)}"
        )
    from gdnkit._transformers.forward import FusedForward

    # Every layer is checked before any is switched.
    fallback = Fallback()
    forwards = {
        name: FusedForward(module, precision, kernel, fallback) for name, module in modules.items()
    }
    for forward in forwards.values():
        forward.install()

    _update_hooks(model)
    plans = {forward.plan for forward in forwards.values()}
    acceleration = Acceleration(forwards, _kernels_of(plans), model)
    logging.getLogger("gdnkit").info("%s", acceleration)
    return acceleration


def kernel_mapping(
    *, precision: Precision = "precise", kernel: str | None = None
) -> dict[str, dict[str, Any]]:
    """The layer of `accelerate`, for the `kernels` package's `register_kernel_mapping`.

    It gives a `kernel_layer_name` to those of transformers' layers that have none.
    """
    from gdnkit._transformers.hub import mapping

    check_settings(precision, kernel)
    return mapping(precision, kernel)


def check_settings(precision: Precision, kernel: str | None) -> None:
    """For a caller whose layers come later, on a device that is not known yet."""
    if kernel is not None and any(k.name == kernel and k.device != "cpu" for k in kernels()):
        kernel = None
    Plan(key_heads=1, value_heads=1, key_dim=128, value_dim=128, precision=precision, kernel=kernel)


def _update_hooks(model: Module) -> None:
    from gdnkit._transformers.attention import update_hook

    for module in model.modules():
        update_hook(module, module._modules.get("layers"))


def _kernels_of(plans: set[Plan]) -> list[str]:
    return sorted({plan.kernel_for(length).name for plan in plans for length in (1, 1 << 20)})
