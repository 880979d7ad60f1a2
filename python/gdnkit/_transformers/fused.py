"""One layer's computation: its projections, and one call of a plan between them."""

import sys
from typing import Any

from torch import Tensor

from gdnkit._arrays import device_of
from gdnkit._plan import Plan, Precision
from gdnkit._transformers.cache import run, run_cached, run_packed
from gdnkit._transformers.fallback import Obstacle
from gdnkit._transformers.families import Family, family_of
from gdnkit._transformers.obstacles import check_cache, check_call, check_code
from gdnkit._transformers.offload import hooked_parts
from gdnkit._transformers.packing import bounds_of_samples, is_packed
from gdnkit.operators._plans import shared_plan


def fused_forward(
    layer: Any,
    replaced: Any,
    precision: Precision,
    kernel: str | None,
    /,
    hidden_states: Tensor,
    cache: Any = None,
    attention_mask: Tensor | None = None,
    **keywords: Any,
) -> Any:
    """Raises Obstacle if it cannot stand in for `replaced`, or without one for the class's own."""
    cache = keywords.get("cache_params", cache)  # its name up to transformers 5.23
    family = _family(layer)
    check_code(layer, family, replaced)
    check_call(layer, hidden_states, keywords)
    bounds = bounds_of_samples(hidden_states, keywords) if is_packed(keywords) else None
    if cache is not None:
        check_cache(cache, layer.layer_idx, hidden_states.shape[0], packed=bounds is not None)
    options = _layer_options(layer, device_of(hidden_states), precision, kernel)
    try:
        plan = shared_plan(options | _options_of_parts(layer, family))
    except ValueError as error:
        raise Obstacle(error.args[0]) from None
    return _compute(plan, layer, family, hidden_states, cache, attention_mask, bounds)


def first_plan(layer: Any, precision: Precision, kernel: str | None) -> Plan:
    """It asks nothing of the layer's parts, which may have been replaced."""
    weight = next(layer.parameters())
    device = "cpu" if weight.is_meta else device_of(weight)
    return Plan(**_layer_options(layer, device, precision, kernel))


def _family(layer: Any) -> Family:
    if (family := family_of(layer)) is None:
        raise Obstacle(f"it does not know {type(layer).__name__}")
    return family


def _layer_options(layer: Any, device: str, precision: str, kernel: str | None) -> dict[str, Any]:
    return _family(layer).options(layer) | {
        "device": device,
        "precision": precision,
        "kernel": kernel,
        "qk_l2norm": True,
        "gate": "softplus",
        "conv_width": layer.conv_kernel_size,
        "gated_norm": True,
    }


def _options_of_parts(layer: Any, family: Family) -> dict[str, Any]:
    norm = layer._modules[family.norm]
    options = {} if family.gate_options is None else family.gate_options(layer.forget_gate)
    options["norm_activation"] = "silu" if norm.activation == "swish" else norm.activation
    options["norm_eps"] = norm.variance_epsilon
    return options


def _compute(
    plan: Plan,
    layer: Any,
    family: Family,
    x: Tensor,
    cache: Any,
    mask: Tensor | None,
    bounds: Tensor | None,
) -> Any:
    # These are not called, so their offloaded weights would not be fetched.
    hooked = hooked_parts(layer, ("conv1d", *family.bypassed_parts()))
    for part in hooked:
        part._hf_hook.pre_forward(part)
    try:
        x = sys.modules[type(layer).__module__].apply_mask_to_padding_states(x, mask)
        inputs, weights = family.project(layer, x), _weights(layer, family)
        if bounds is not None:
            o = run_packed(plan, inputs, weights, cache, layer.layer_idx, bounds)
        elif cache is not None:
            o = run_cached(plan, inputs, weights, cache, layer.layer_idx)
        else:
            o = run(plan, inputs, **weights)
    finally:
        for part in hooked:
            part._hf_hook.post_forward(part, ())
    o = o.view(*x.shape[:2], plan.value_heads * plan.value_dim)
    return getattr(layer, family.output_projection)(o)


def _weights(layer: Any, family: Family) -> dict[str, Any]:
    (A_log, dt_bias), conv1d = family.gate_parameters(layer), layer._modules["conv1d"]
    return {
        "A_log": A_log,
        "dt_bias": dt_bias,
        "conv_weight": conv1d.weight.squeeze(1),
        "conv_bias": conv1d.bias,
        "norm_weight": layer._modules[family.norm].weight,
    }
