"""The replacement for one layer's `forward`."""

import dataclasses
import warnings
from typing import Any

import torch
from torch import Tensor

from gdnkit._arrays import device_of
from gdnkit._plan import Plan, Precision
from gdnkit._transformers.cache import run_cached
from gdnkit._transformers.families import FAMILIES, Projections

_DTYPES = torch.float32, torch.bfloat16, torch.float16


class Fallback:
    """Shared by a model's layers, so that each reason for the original code is told once."""

    def __init__(self) -> None:
        self._told: set[str] = set()

    def tell(self, reason: str) -> None:
        if reason not in self._told:
            self._told.add(reason)
            warnings.warn(f"gdnkit is running the original layers: {reason}", stacklevel=2)


class FusedForward:
    """Reads the layer's weights at every call, so they may be loaded, cast or moved later."""

    def __init__(
        self, layer: Any, precision: Precision, kernel: str | None, fallback: Fallback
    ) -> None:
        _check_supported(layer)
        self.layer = layer
        self.family = FAMILIES[type(layer).__name__]
        self.fallback = fallback
        self.active = False
        self.replaced: Any = None  # a `forward` that someone else had set on the instance
        norm = getattr(layer, self.family.norm)
        self.plan = Plan(
            **self.family.options(layer),
            device=device_of(norm.weight),
            precision=precision,
            kernel=kernel,
            qk_l2norm=True,
            gate="softplus",
            conv_width=layer.conv_kernel_size,
            gated_norm=True,
            norm_activation=norm.activation,
            norm_eps=norm.variance_epsilon,
        )

    def install(self) -> None:
        """Takes the place of an earlier one."""
        if isinstance(earlier := vars(self.layer).get("forward"), FusedForward):
            earlier.remove()
        self.replaced = vars(self.layer).get("forward")
        self.layer.forward, self.active = self, True

    def remove(self) -> None:
        """If someone else has wrapped it since, it stays in place and only passes calls on."""
        self.active = False
        if vars(self.layer).get("forward") is self:
            del self.layer.forward
            if self.replaced is not None:
                self.layer.forward = self.replaced

    def __call__(
        self,
        hidden_states: Tensor,
        cache: Any = None,
        attention_mask: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        cache = kwargs.pop("cache_params", cache)  # its former name, which transformers still takes
        reason = self._obstacle(hidden_states, kwargs) if self.active else None
        if reason:
            self.fallback.tell(reason)
        if not self.active or reason:
            original = self.replaced or type(self.layer).forward.__get__(self.layer)
            return original(hidden_states, cache=cache, attention_mask=attention_mask, **kwargs)

        if attention_mask is not None:  # as in transformers, padding enters as zeros
            hidden_states = hidden_states.masked_fill(attention_mask[:, :, None] == 0, 0)
        o = self._run(self.family.project(self.layer, hidden_states), cache)
        return getattr(self.layer, self.family.output_projection)(o.flatten(2))

    def _obstacle(self, x: Tensor, kwargs: dict[str, Any]) -> str | None:
        if self.layer.training or (
            torch.is_grad_enabled()
            and (x.requires_grad or any(p.requires_grad for p in self.layer.parameters()))
        ):
            return "it has no backward pass; for inference use model.eval() and torch.no_grad()"
        if x.dtype not in _DTYPES or not (x.is_cpu or x.is_cuda):
            return f"it has no kernel for {x.dtype} on {x.device.type}"
        norm = getattr(self.layer, self.family.norm)
        if norm._forward_hooks or norm._forward_pre_hooks:
            return "the fused layer would bypass a hook on its norm"
        if kwargs.get("cu_seq_lens_q") is not None or kwargs.get("seq_idx") is not None:
            return "sequences that are packed into one row are left to transformers"
        return None

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _run(self, inputs: Projections, cache: Any) -> Any:
        layer = self.layer
        if (device := device_of(inputs.q)) != self.plan.device:
            self.plan = dataclasses.replace(self.plan, device=device)
        A_log, dt_bias = self.family.gate_parameters(layer)
        weights: dict[str, Any] = {
            "A_log": A_log,
            "dt_bias": dt_bias,
            "conv_weight": layer.conv1d.weight.squeeze(1),
            "conv_bias": layer.conv1d.bias,
            "norm_weight": getattr(layer, self.family.norm).weight,
        }
        if cache is None:
            return self.plan.run(**inputs._asdict(), **weights)
        return run_cached(self.plan, inputs, weights, cache, layer.layer_idx)


def _check_supported(layer: Any) -> None:
    import transformers

    name = type(layer).__name__
    if not hasattr(transformers.Cache, "get_recurrent_states_to_keep"):
        raise ValueError(f"transformers: found {transformers.__version__}, expected 5.27 or later")
    if layer.activation not in ("silu", "swish"):
        raise ValueError(f"model: found hidden_act {layer.activation!r} in {name}, expected 'silu'")
    if hasattr(layer, "_hf_hook"):
        raise ValueError(f"model: found {name} dispatched by a device_map, expected one device")
