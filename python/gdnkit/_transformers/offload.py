"""The hooks with which the `accelerate` package brings a module's weights to where it runs."""

import functools
from typing import Any

from gdnkit._transformers.fallback import Obstacle


def forward_slot(module: Any) -> str:
    """The attribute that holds the module's `forward`: a hook keeps it aside, and wraps it."""
    hooked = "_hf_hook" in module.__dict__ and "_old_forward" in module.__dict__
    if hooked and isinstance(wrapper := module.__dict__.get("forward"), functools.partial):
        return "_old_forward" if wrapper.func.__module__ == "accelerate.hooks" else "forward"
    return "forward"


def hooked_parts(layer: Any, names: tuple[str, ...]) -> list[Any]:
    parts = layer._modules  # getattr takes ten times as long
    hooked = [parts[name] for name in names if "_hf_hook" in parts[name].__dict__]
    if hooked and not all(_only_moves_tensors(part._hf_hook) for part in hooked):
        raise Obstacle("the fused layer would bypass a hook of the accelerate package")
    return hooked


def _only_moves_tensors(hook: Any) -> bool:
    kind = type(hook)
    if kind.__module__ != "accelerate.hooks":
        return False
    if kind.__name__ == "SequentialHook":
        return all(_only_moves_tensors(each) for each in hook.hooks)
    return kind.__name__ == "AlignDevicesHook"
