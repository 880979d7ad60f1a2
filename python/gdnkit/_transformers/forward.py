"""The replacement for one layer's `forward`."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import torch
import transformers
from packaging.version import Version
from torch import Tensor

from gdnkit._arrays import device_of
from gdnkit._plan import Precision
from gdnkit._tracing import is_compiling
from gdnkit._transformers.fallback import Fallback, Obstacle, tell
from gdnkit._transformers.families import Family, family_of
from gdnkit._transformers.fused import compute, current_plan, first_plan
from gdnkit._transformers.obstacles import check_cache, check_call, check_code
from gdnkit._transformers.offload import forward_slot
from gdnkit._transformers.packing import bounds_of_samples


class FusedForward:
    """Reads the layer's weights and options at every call, so they may change or move later."""

    def __init__(
        self, layer: Any, precision: Precision, kernel: str | None, fallback: Fallback
    ) -> None:
        _check_supported(layer)
        self.layer = layer
        self.fallback = fallback
        self.active = False
        self.replaced: Any = None  # a `forward` that someone else had set on the instance
        self.plan = first_plan(layer, _family(layer), precision, kernel)

    # torch.export expects a function, and matches its `dynamic_shapes` against the signature.
    @property
    def __code__(self) -> Any:
        return type(self).__call__.__code__

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.replaced or type(self.layer).forward.__get__(self.layer))

    def install(self) -> None:
        """Takes the place of an earlier one."""
        slot = forward_slot(self.layer)
        if isinstance(earlier := vars(self.layer).get(slot), FusedForward):
            earlier.remove()
        self.replaced = vars(self.layer).get(slot)
        vars(self.layer)[slot], self.active = self, True
        kind = type(self.layer)
        if not isinstance(condition := getattr(kind, "kernel_condition", None), _UnlessSwitched):
            kind.kernel_condition = _UnlessSwitched(condition)

    def remove(self) -> None:
        """If someone else has wrapped it since, it stays in place and only passes calls on."""
        self.active = False
        slot = forward_slot(self.layer)
        if vars(self.layer).get(slot) is not self:
            return
        if self.replaced is None and slot == "forward":
            del self.layer.forward
        else:
            vars(self.layer)[slot] = self.replaced or type(self.layer).forward.__get__(self.layer)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self.active:
            try:
                return self._forward(*arguments, **keywords)
            except Obstacle as obstacle:
                tell(self.fallback, obstacle.args[0])
        if self.replaced is not None:
            return self.replaced(*arguments, **keywords)
        return type(self.layer).forward(self.layer, *arguments, **keywords)

    def _forward(
        self,
        hidden_states: Tensor,
        cache: Any = None,
        attention_mask: Tensor | None = None,
        **keywords: Any,
    ) -> Any:
        cache = keywords.get("cache_params", cache)  # its name up to transformers 5.23
        layer, family, device = self.layer, _family(self.layer), device_of(hidden_states)
        if is_compiling():
            _prepare_to_trace(self, device, cache)
        check_code(layer, family, self.replaced)
        check_call(layer, hidden_states, keywords)
        bounds = bounds_of_samples(hidden_states, keywords)
        if cache is not None:
            check_cache(cache, layer.layer_idx, hidden_states.shape[0], packed=bounds is not None)
        if (plan := current_plan(self.plan, layer, family, device)) is not self.plan:
            self.plan = plan
        return compute(plan, layer, family, hidden_states, cache, attention_mask, bounds)


@dataclasses.dataclass
class _UnlessSwitched:
    """Keeps the `kernels` package off a switched layer.

    transformers runs it on loading and on each change to or from training mode, and it removes any
    `forward` that it finds on the instance.
    """

    condition: Callable[[Any], bool] | None

    def __call__(self, layer: Any) -> bool:
        if isinstance(vars(layer).get(forward_slot(layer)), FusedForward):
            return False
        return self.condition is None or self.condition(layer)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _prepare_to_trace(forward: FusedForward, device: str, cache: Any) -> None:
    """Does for real what a compiler cannot follow. It then finds it done, and guards on that."""
    with contextlib.suppress(Obstacle):
        layer, family = forward.layer, _family(forward.layer)
        check_code(layer, family, forward.replaced)
        forward.plan = current_plan(forward.plan, layer, family, device)
        if cache is not None:
            check_cache(cache, layer.layer_idx, 0, packed=False)


def _family(layer: Any) -> Family:
    if (family := family_of(layer)) is None:
        raise Obstacle(f"it does not know {type(layer).__name__}")
    return family


def _check_supported(layer: Any) -> None:
    if Version(transformers.__version__).release < (5, 17):
        raise ValueError(f"transformers: found {transformers.__version__}, expected 5.17 or later")
    if layer.activation not in ("silu", "swish"):
        raise ValueError(
            f"model: found hidden_act {layer.activation!r} in {type(layer).__name__}, "
            "expected 'silu'"
        )
