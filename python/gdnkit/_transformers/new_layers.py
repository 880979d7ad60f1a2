"""Switches the layers of models that a program has yet to build.

It does not import transformers, whose settings the program may yet put into the environment.
"""

import multiprocessing.spawn
import sys
from typing import Any

from torch.nn import Module
from torch.nn.modules.module import register_module_module_registration_hook

from gdnkit._plan import Precision
from gdnkit._transformers.fallback import Fallback
from gdnkit._transformers.families import family_of


def accelerate_new_layers(precision: Precision, kernel: str | None) -> None:
    """Here and in `multiprocessing`'s workers, where `transformers serve` keeps its models."""
    switch = _Switch(precision, kernel)
    register_module_module_registration_hook(switch)
    # A spawned worker unpickles this before it imports the program.
    prepare = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: prepare(name) | {"gdnkit": switch}


class _Switch:
    """Switches each layer as it joins a model, and says so once for each class."""

    def __init__(self, precision: Precision, kernel: str | None) -> None:
        self._settings = precision, kernel
        self._fallback = Fallback()
        self._said: set[str] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return accelerate_new_layers, self._settings

    def __call__(self, parent: Module, name: str, layer: Module | None) -> None:
        if name == "layers" and layer is not None and any(map(family_of, layer.modules())):
            from gdnkit._transformers.attention import update_hook

            update_hook(parent, layer)
        if family_of(layer) is None or "forward" in vars(layer):
            return
        from gdnkit._transformers.forward import FusedForward

        try:
            forward = FusedForward(layer, *self._settings, self._fallback)
        except ValueError as error:
            line = f"left {type(layer).__name__} as it is: {error}"
        else:
            forward.install()
            line = f"switched {type(layer).__name__} to the fused layer"
        if line not in self._said:
            self._said.add(line)
            print(f"gdnkit: {line}", file=sys.stderr)
