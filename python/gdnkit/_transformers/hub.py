"""The fused layer as the `kernels` package wants one: a class with nothing but a `forward`."""

import dataclasses
import importlib
import importlib.util
from typing import Any

import torch
from torch import Tensor

from gdnkit._plan import Precision
from gdnkit._transformers.fallback import Fallback, Obstacle, tell
from gdnkit._transformers.families import FAMILIES, modeling_module
from gdnkit._transformers.fused import fused_forward
from gdnkit._transformers.packing import is_packed
from gdnkit._transformers.release import check_release


@dataclasses.dataclass(frozen=True)
class Repository:
    """Stands where a repository on the Hub would."""

    precision: Precision
    kernel: str | None

    def load(self) -> type[torch.nn.Module]:
        fallback, settings = Fallback(), (self.precision, self.kernel)

        class Layer(torch.nn.Module):
            can_torch_compile = True
            has_backward = True  # on a GPU, through the original code

            def forward(
                self,
                hidden_states: Tensor,
                cache: Any = None,
                attention_mask: Tensor | None = None,
                **kwargs: Any,
            ) -> Any:
                cache = kwargs.pop("cache_params", cache)
                arguments: tuple[Any, ...] = hidden_states, cache, attention_mask
                try:
                    if is_packed(kwargs):  # a mapping has no say over the attention layers
                        raise Obstacle("packed samples need gdnkit.accelerate")
                    return fused_forward(self, None, *settings, *arguments, **kwargs)
                except Obstacle as obstacle:
                    tell(fallback, obstacle.args[0])
                return type(self).forward(self, *arguments, **kwargs)

        return Layer


def mapping(precision: Precision, kernel: str | None) -> dict[str, dict[str, Repository]]:
    check_release()
    repository, names = Repository(precision, kernel), set()
    for folder, name in FAMILIES:
        if importlib.util.find_spec(f"transformers.models.{folder}") is not None:
            layer = getattr(importlib.import_module(modeling_module(folder)), name)
            if not hasattr(layer, "kernel_layer_name"):
                layer.kernel_layer_name = name
            names.add(layer.kernel_layer_name)
    return {name: dict.fromkeys(("cpu", "cuda", "rocm"), repository) for name in sorted(names)}
