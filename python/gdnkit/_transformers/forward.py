"""The replacement for one layer's `forward`."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

from gdnkit._plan import Precision
from gdnkit._transformers.fallback import Fallback, Obstacle, tell
from gdnkit._transformers.fused import first_plan, fused_forward
from gdnkit._transformers.offload import forward_slot
from gdnkit._transformers.release import check_release

_REPLICATE = "_replicate_for_data_parallel"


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
        self.plan = first_plan(layer, precision, kernel)

    def install(self) -> None:
        """Takes the place of an earlier one."""
        slot = forward_slot(self.layer)
        if (earlier := switch_of(self.layer)) is not None:
            earlier.remove()
        self.replaced = vars(self.layer).get(slot)
        self._attach()
        self.active = True
        kind = type(self.layer)
        if not isinstance(condition := getattr(kind, "kernel_condition", None), _UnlessSwitched):
            kind.kernel_condition = _UnlessSwitched(condition)

    def remove(self) -> None:
        """If someone else has wrapped it since, it stays in place and only passes calls on."""
        self.active = False
        slot = forward_slot(self.layer)
        if switch_of(self.layer) is not self:
            return
        vars(self.layer).pop(_REPLICATE, None)
        if self.replaced is None and slot == "forward":
            del self.layer.forward
        else:
            vars(self.layer)[slot] = self.replaced or type(self.layer).forward.__get__(self.layer)

    def _attach(self) -> None:
        # A method, so that one compiled graph serves every layer.
        methods = {forward_slot(self.layer): self.forward, _REPLICATE: self._replicate}
        vars(self.layer).update(methods)

    def _replicate(self) -> Any:
        """DataParallel's replica would otherwise share this, and so the first one's weights."""
        twin = copy.copy(self)
        twin.layer = getattr(type(self.layer), _REPLICATE)(self.layer)
        twin._attach()
        return twin.layer

    def forward(self, hidden_states: Any, *rest: Any, **keywords: Any) -> Any:
        arguments = hidden_states, *rest
        if self.active:
            settings = self.plan.precision, self.plan.kernel
            try:
                return fused_forward(self.layer, self.replaced, *settings, *arguments, **keywords)
            except Obstacle as obstacle:
                tell(self.fallback, obstacle.args[0])
        if self.replaced is not None:
            return self.replaced(*arguments, **keywords)
        return type(self.layer).forward(self.layer, *arguments, **keywords)

    __call__ = forward  # a model that 0.1 pickled has this object itself for its `forward`


def switch_of(layer: Any) -> FusedForward | None:
    forward = vars(layer).get(forward_slot(layer))
    owner = getattr(forward, "__self__", forward)
    return owner if isinstance(owner, FusedForward) else None


@dataclasses.dataclass
class _UnlessSwitched:
    """Keeps the `kernels` package off a switched layer.

    transformers runs it on loading and on each change to or from training mode, and it removes any
    `forward` that it finds on the instance.
    """

    condition: Callable[[Any], bool] | None

    def __call__(self, layer: Any) -> bool:
        return switch_of(layer) is None and (self.condition is None or self.condition(layer))


def _check_supported(layer: Any) -> None:
    check_release()
    if layer.activation not in ("silu", "swish"):
        raise ValueError(
            f"model: found hidden_act {layer.activation!r} in {type(layer).__name__}, "
            "expected 'silu'"
        )
