"""Decides, at each call, whether the fused layer can stand in for transformers' code.

It can while all that it bypasses is as transformers defines it, and nothing watches those
parts, or differentiates them in a way that it cannot. What is wrong with a tensor is left for the
library to find.
"""

import sys
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.nn.modules import module as torch_module
from transformers import activations, cache_utils

from gdnkit._tracing import is_compiling, is_traced
from gdnkit._transformers.fallback import Obstacle
from gdnkit._transformers.families import Family
from gdnkit._transformers.offload import forward_slot

_DTYPES = torch.float32, torch.bfloat16, torch.float16
_PLAIN = Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor

# What the fused layer bypasses. No family or release has all of them.
_FUNCTIONS = (
    "causal_conv1d_fn",
    "causal_conv1d_forward",
    "causal_conv1d_update",
    "chunk_kimi_delta_attention",
    "l2norm",
    "recurrent_kimi_delta_attention",
    "torch_chunk_gated_delta_rule",
    "torch_recurrent_gated_delta_rule",
)
_LAYER_METHODS = ("fix_query_key_value_ordering",)
_CACHE_METHODS = (
    "get_conv_state",
    "get_recurrent_state",
    "update_conv_state",
    "update_recurrent_state",
)
_ACTIVATIONS = {
    "silu": activations.SiLUActivation,
    "swish": torch.nn.SiLU,
    "sigmoid": torch.nn.Sigmoid,
}
_KEYWORDS_OF_FUNCTIONS = ("cu_seqlens", "dilation", "scale")

# The code that has been found to be original, by the names of its owner and itself.
_originals: dict[tuple[str, str], object] = {}


def check_code(layer: Any, family: Family, replaced: Any) -> None:
    """`replaced` is the `forward` that the instance had before the switch, if any."""
    home = type(layer).__module__
    if not _runs_original_forward(layer, replaced, home):
        raise Obstacle("the layer's forward has been replaced")
    if layer.activation not in ("silu", "swish"):
        raise Obstacle(f"it has no convolution with {layer.activation}")
    _check_methods(layer, _LAYER_METHODS, home)

    for name, ending in family.bypassed_parts().items():
        part = layer._modules.get(name)
        kind = type(part)
        if kind.__module__ != home or not kind.__name__.endswith(ending):
            raise Obstacle(f"the layer's {name} is a {kind.__name__}")
        if not _runs_original_forward(part, part.__dict__.get(forward_slot(part)), home):
            raise Obstacle(f"the forward of the layer's {name} has been replaced")
        if _is_watched(part):
            raise Obstacle(f"the fused layer would bypass a hook on its {name}")

    functions = sys.modules[home].__dict__
    for name, kind in _ACTIVATIONS.items():
        if dict.get(functions["ACT2FN"], name) is not kind:
            raise Obstacle(f"transformers' {name} has been replaced")
    for name in _FUNCTIONS:
        if name in functions and not _is_original(functions[name], home, name, home):
            raise Obstacle(f"transformers' {name} has been replaced")
    for name, function in layer.__dict__.get("_kernel_funcs", {}).items():
        if not _means_the_same(function, function.__dict__.get("forward")):
            raise Obstacle(f"transformers' {name} has been replaced by an unknown kernel")


def check_call(layer: Any, x: Tensor, keywords: dict[str, Any]) -> None:
    if (
        x.is_cuda
        and torch.is_grad_enabled()
        and (x.requires_grad or any(parameter.requires_grad for parameter in layer.parameters()))
    ):
        raise Obstacle("it has no backward pass on a GPU; for inference use torch.no_grad()")
    if torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        raise Obstacle("it has no rules for torch.func or forward-mode gradients")
    if (
        torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    ):
        raise Obstacle("the fused layer would bypass a hook on all modules")
    if torch._C._len_torch_function_stack():
        for mode in torch.overrides._get_current_function_mode_stack():  # type: ignore[no-untyped-call]
            if not type(mode).__module__.startswith("torch."):
                raise Obstacle(f"the fused layer would bypass {type(mode).__name__}")
    if type(x) not in _PLAIN:
        raise Obstacle(f"the layer's input is a {type(x).__name__}")
    if x.dtype not in _DTYPES or not (x.is_cpu or x.is_cuda):
        raise Obstacle(f"it has no kernel for {x.dtype} on {x.device.type}")
    jit: Any = torch.jit
    if jit.is_tracing() or (is_traced(x) and torch.onnx.is_in_onnx_export()):
        raise Obstacle("TorchScript and ONNX do not know its operators")
    for name in _KEYWORDS_OF_FUNCTIONS:
        if keywords.get(name) is not None:
            raise Obstacle(f"the layer was given {name}")


def check_cache(cache: Any, index: int, batch: int, packed: bool) -> None:
    known = isinstance(cache, cache_utils.Cache) and index < len(cache.layers)
    if not known or not isinstance(cache.layers[index], cache_utils.LinearAttentionLayer):
        raise Obstacle(f"it cannot keep its states in this {type(cache).__name__}")
    entry = cache.layers[index]
    _check_methods(cache, _CACHE_METHODS, "transformers.cache_utils")
    _check_methods(entry, _CACHE_METHODS[2:], "transformers.cache_utils")
    if packed and (entry.has_previous_state[0] or entry.record_past):
        raise Obstacle("packed samples need an empty cache that does not record its past")
    if entry.has_previous_state[0]:
        state = entry.recurrent_states[0]
        if state is None or state.shape[0] != batch:
            raise Obstacle("the cache has no state for each row of the batch")


def _is_watched(module: Any) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def _runs_original_forward(module: Any, own: Any, home: str) -> bool:
    kind = type(module)
    return _means_the_same(module, own) and _is_original(
        kind.forward, kind.__name__, "forward", home
    )


def _means_the_same(module: Any, own: Any) -> bool:
    """Whether `own`, the instance's `forward` if it has one, stands for that of its class."""
    if own is None:
        return True
    if not isinstance(own, MethodType) or own.__self__ is not module:
        return False
    # On a GPU, transformers puts the kernels of that publisher in place unasked.
    publisher = getattr(module.__dict__.get("_kernel_repo"), "_repo_id", "").partition("/")[0]
    is_gdnkit = own.__func__.__module__ == "gdnkit._transformers.hub"
    kind: Any = type(module)
    return own.__func__ is kind.forward or publisher == "kernels-community" or is_gdnkit


def _check_methods(instance: Any, names: tuple[str, ...], home: str) -> None:
    kind = type(instance)
    for name in names:
        method = getattr(kind, name, None)
        if method is not None and (
            name in instance.__dict__ or not _is_original(method, kind.__name__, name, home)
        ):
            raise Obstacle(f"{kind.__name__}.{name} has been replaced")


def _is_original(code: Any, owner: str, name: str, home: str) -> bool:
    """Whether it is `name` as the module `home` defines it, in transformers' own decorators."""
    if not isinstance(code, FunctionType):  # `kernels` makes a module of each that it could replace
        if type(code).__module__ != home or type(code).__name__ != "Func":
            return False
        return not _is_watched(code) and _means_the_same(code, code.__dict__.get("forward"))
    if is_compiling():
        return bool(_is_defined_in(code, name, home))
    if _originals.get((owner, name)) is not code:
        if not _is_defined_in(code, name, home):
            return False
        _originals[owner, name] = code
    return True


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_defined_in(code: Any, name: str, home: str) -> bool:
    if not isinstance(code, FunctionType):
        return False
    # functools.wraps copies __module__, but not the globals.
    origin = code.__globals__.get("__name__", "")
    if hasattr(code, "__wrapped__"):
        is_theirs = origin.partition(".")[0] in ("transformers", "kernels")
        return is_theirs and _is_defined_in(code.__wrapped__, name, home)
    return origin == home and code.__name__ == name
