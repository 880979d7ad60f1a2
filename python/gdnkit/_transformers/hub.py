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
from gdnkit._transformers.forward import FusedForward


@dataclasses.dataclass(frozen=True)
class Repository:
    """Stands where a repository on the Hub would."""

    precision: Precision
    kernel: str | None

    def load(self) -> type[torch.nn.Module]:
        fallback, attribute = Fallback(), f"_gdnkit_{self.precision}_{self.kernel}"

        @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
        def attach(layer: Any) -> bool:
            if attribute not in vars(layer):
                try:
                    fused = FusedForward(layer, self.precision, self.kernel, fallback)
                except (Obstacle, ValueError) as error:  # a subclass inherits the layer's name
                    tell(fallback, str(error))
                    return False
                vars(layer)[attribute], fused.active = fused, True
            return True

        class Layer(torch.nn.Module):
            can_torch_compile = True
            has_backward = True  # through the original code

            def forward(
                self,
                hidden_states: Tensor,
                cache: Any = None,
                attention_mask: Tensor | None = None,
                **kwargs: Any,
            ) -> Any:
                arguments = hidden_states, kwargs.pop("cache_params", cache), attention_mask
                if attach(self):
                    return getattr(self, attribute)(*arguments, **kwargs)
                return type(self).forward(self, *arguments, **kwargs)

        return Layer


def mapping(precision: Precision, kernel: str | None) -> dict[str, dict[str, Repository]]:
    repository, names = Repository(precision, kernel), set()
    for folder, name in FAMILIES:
        if importlib.util.find_spec(f"transformers.models.{folder}") is not None:
            layer = getattr(importlib.import_module(modeling_module(folder)), name)
            if not hasattr(layer, "kernel_layer_name"):
                layer.kernel_layer_name = name
            names.add(layer.kernel_layer_name)
    return {name: dict.fromkeys(("cpu", "cuda", "rocm"), repository) for name in sorted(names)}
