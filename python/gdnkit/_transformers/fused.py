"""One layer's computation: its projections, and one call of a plan between them."""

import dataclasses
import sys
from typing import Any

from torch import Tensor

from gdnkit._arrays import device_of
from gdnkit._plan import Plan, Precision
from gdnkit._transformers.cache import run, run_cached, run_packed
from gdnkit._transformers.fallback import Obstacle
from gdnkit._transformers.families import Family
from gdnkit._transformers.offload import hooked_parts


def first_plan(layer: Any, family: Family, precision: Precision, kernel: str | None) -> Plan:
    """It asks nothing of the layer's parts, which may have been replaced."""
    weight = next(layer.parameters())
    return Plan(
        **family.options(layer),
        device="cpu" if weight.is_meta else device_of(weight),
        precision=precision,
        kernel=kernel,
        qk_l2norm=True,
        gate="softplus",
        conv_width=layer.conv_kernel_size,
        gated_norm=True,
    )


def current_plan(plan: Plan, layer: Any, family: Family, device: str) -> Plan:
    """`plan`, or another if the layer's options or its device differ."""
    norm = getattr(layer, family.norm)
    options = family.options(layer)
    options["device"] = device
    options["conv_width"] = layer.conv_kernel_size
    options["norm_activation"] = "silu" if norm.activation == "swish" else norm.activation
    options["norm_eps"] = norm.variance_epsilon
    if family.gate_options is not None:
        options |= family.gate_options(layer.forget_gate)
    for name, value in options.items():
        if getattr(plan, name) != value:
            try:
                return dataclasses.replace(plan, **options)
            except ValueError as error:
                raise Obstacle(error.args[0]) from None
    return plan


def compute(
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
    (A_log, dt_bias), conv1d = family.gate_parameters(layer), layer.conv1d
    return {
        "A_log": A_log,
        "dt_bias": dt_bias,
        "conv_weight": conv1d.weight.squeeze(1),
        "conv_bias": conv1d.bias,
        "norm_weight": getattr(layer, family.norm).weight,
    }
