"""vLLM's Qwen and Kimi layers, with one call between their input and output projections."""

import abc
import dataclasses
from typing import Any, cast

import torch
from torch import Tensor
from vllm.model_executor.custom_op import PluggableLayer, op_registry_oot
from vllm.model_executor.layers.layernorm import RMSNormGated
from vllm.model_executor.layers.mamba.abstract import MambaBase
from vllm.model_executor.layers.mamba.gdn import kimi_gdn_linear_attn as kimi
from vllm.model_executor.layers.mamba.gdn import qwen_gdn_linear_attn as qwen
from vllm.model_executor.layers.mamba.gdn.base import GatedDeltaNetAttention
from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first
from vllm.platforms import current_platform
from vllm.v1.attention.backends.gdn_attn import GDNAttentionBackend
from vllm.v1.attention.backends.registry import MambaAttentionBackendEnum

from gdnkit._plan import Plan
from gdnkit._vllm import custom_op, support
from gdnkit._vllm.step import Cache, Layer, Tokens


class BatchInvariantBackend(GDNAttentionBackend):  # type: ignore[misc]
    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True


class Fused(GatedDeltaNetAttention):  # type: ignore[misc]
    """What the families share. Without a plan, a layer is vLLM's in every respect."""

    plan: Plan | None
    compact_bytes = 0
    norm_name: str
    norm_class: Any

    def __init__(self, config: Any, vllm_config: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(config, vllm_config, *args, **kwargs)
        try:
            self.plan = self._make_plan(vllm_config)
            if support.wants_int16_states():
                state_type = self.get_state_dtype()[1]
                self.compact_bytes = support.compact_bytes(self.plan, vllm_config, state_type)
        except ValueError as reason:
            self.plan = None
            support.tell_kept(str(reason))
            return
        custom_op.announce(vllm_config)
        decode, prefill = (self.plan.kernel_for(length).name for length in (1, 512))
        support.tell(
            f"computing {self.name} in precision {self.plan.precision}"
            f"{' on int16 states' if self.compact_bytes else ''}, "
            f"with {decode} for a decode and {prefill} for a prefill"
        )

    @abc.abstractmethod
    def options(self) -> dict[str, Any]:
        """Those of the plan that differ between families. ValueError if none would be right."""

    def _make_plan(self, vllm_config: Any) -> Plan:
        precision, norm = support.chosen_precision(), getattr(self, self.norm_name)
        if reason := support.config_obstacle(vllm_config) or support.cache_obstacle(
            precision, self.model_config.dtype, *self.get_state_dtype()
        ):
            raise ValueError(reason)
        if type(norm) is not self.norm_class:
            raise ValueError(f"another plug-in has replaced its norm with {type(norm).__name__}")
        return Plan(
            **self.options(),
            device=current_platform.device_type,
            precision=precision,
            qk_l2norm=True,
            beta_form="sigmoid",
            conv_width=self.conv1d.weight.shape[-1],
            gated_norm=True,
            norm_activation=norm.activation,
            norm_eps=norm.eps,
        )

    def fused_layer(self) -> Layer:
        """Made for each call, since vLLM may reload or offload the weights."""
        assert self.plan is not None
        # A module's __getattr__ is slow enough to show in a decode.
        norm, convolution = self._modules[self.norm_name], self._modules["conv1d"]
        if norm.eps != self.plan.norm_eps:  # a model may set it on the finished layer
            self.plan = dataclasses.replace(self.plan, norm_eps=norm.eps)
        # On some CPUs vLLM reorders `weight` for its own kernel, and keeps the plain taps here.
        taps = vars(convolution).get("_cpu_unpacked_conv_weight")
        dt_bias = self._parameters["dt_bias"]
        weights = {
            "A_log": self._parameters["A_log"],
            "dt_bias": dt_bias.view(-1, self.head_dim) if self.plan.per_channel_gate else dt_bias,
            "conv_weight": convolution._parameters["weight"].squeeze(1) if taps is None else taps,
            "norm_weight": norm._parameters["weight"],
        }
        return Layer(self.plan, weights)

    def cache(self) -> Cache:
        assert self.plan is not None
        histories, states = self.kv_cache
        # Kept on the tensor, so that the views go when vLLM frees or replaces its cache.
        if not hasattr(states, "gdnkit_cache"):
            by_column = histories.mT if is_conv_state_dim_first() else histories
            states.gdnkit_cache = Cache(self.plan, states, by_column, self.compact_bytes)
        return cast(Cache, states.gdnkit_cache)

    def get_cache_checkpoint_alignment(self) -> Any:
        """None has the scheduler end a step where the prefix cache wants a state."""
        return None if self.plan else super().get_cache_checkpoint_alignment()

    def get_attn_backend(self) -> Any:
        if self.plan and self.plan.precision == "reproducible":
            return BatchInvariantBackend
        return super().get_attn_backend()


class Qwen(Fused, qwen.QwenGatedDeltaNetAttention):  # type: ignore[misc]
    norm_name, norm_class = "norm", RMSNormGated

    def options(self) -> dict[str, Any]:
        if self.activation not in ("silu", "swish"):
            raise ValueError(f"found hidden_act {self.activation!r}, expected 'silu'")
        if self.beta_scale != 1:
            raise ValueError("found linear_allow_neg_eigval, which no Qwen has")
        # The layout is vLLM's, so that caches can pass between machines with and without gdnkit.
        has_cpp_kernels = current_platform.is_cpu() and self.model_config.dtype != torch.float16
        return {
            "key_heads": self.num_k_heads // self.tp_size,
            "value_heads": self.num_v_heads // self.tp_size,
            "key_dim": self.head_k_dim,
            "value_dim": self.head_v_dim,
            "state_layout": "kv" if has_cpp_kernels else "vk",
            "gate": "softplus",
        }

    def forward(self, hidden_states: Tensor) -> Any:
        return self.forward_cuda(hidden_states) if self.plan else super().forward(hidden_states)

    def forward_cuda(self, hidden_states: Tensor, qkvz_input: Any = None) -> Any:
        """NVIDIA's Qwen3.5 calls this itself, and may pass the input already quantized too."""
        if not self.plan:
            return super().forward_cuda(hidden_states, qkvz_input)
        qkvz, _ = self.in_proj_qkvz(hidden_states if qkvz_input is None else qkvz_input)
        ba, _ = self.in_proj_ba(hidden_states)
        return self.out_proj(self.between_projections(qkvz, ba))[0]

    def between_projections(self, qkvz: Tensor, ba: Tensor) -> Tensor:
        if self.gqa_interleaved_layout:
            q, k, v, z, beta, g = self.fix_query_key_value_ordering(qkvz, ba)
            qkv = torch.cat([x.flatten(1) for x in (q, k, v)], dim=1)
        else:
            channels = self.conv_dim // self.tp_size
            qkv, z = qkvz[:, :channels], qkvz[:, channels:].view(qkvz.shape[0], -1, self.head_v_dim)
            beta, g = self.split_ba(ba)
        out: Tensor = z.new_empty(z.shape)
        custom_op.call(self.prefix, Tokens(qkv, g, beta, z), out)
        return out.flatten(1)


class Kimi(Fused, kimi.KimiGatedDeltaNetAttention):  # type: ignore[misc]
    norm_name, norm_class = "o_norm", kimi.FusedRMSNormGated

    def options(self) -> dict[str, Any]:
        bound = self.gate_lower_bound
        gate = {"gate": "softplus"} if bound is None else {"gate": "bounded", "gate_bound": bound}
        return gate | {
            "key_heads": self.local_num_heads,
            "value_heads": self.local_num_heads,
            "key_dim": self.head_dim,
            "value_dim": self.head_dim,
            "state_layout": "vk",
            "per_channel_gate": True,
        }

    def _forward(
        self, mixed_qkv: Tensor, g1: Tensor, g2: Tensor, beta: Tensor, core_attn_out: Tensor
    ) -> None:
        """vLLM's `forward` calls this between the projections."""
        if self.plan:
            custom_op.call(self.prefix, Tokens(mixed_qkv, g1[0], beta[0], g2), core_attn_out[0])
        else:
            super()._forward(mixed_qkv, g1, g2, beta, core_attn_out)


def register() -> None:
    for name, ours in ("QwenGatedDeltaNetAttention", Qwen), ("KimiGatedDeltaNetAttention", Kimi):
        if name not in op_registry_oot:  # another plug-in may have come first
            PluggableLayer.register_oot(ours, name=name)
    torch.nn.modules.module.register_module_module_registration_hook(_tell_of_unknown_layer)


def _tell_of_unknown_layer(parent: Any, name: str, module: Any) -> None:
    kind = module.mamba_type if isinstance(module, MambaBase) else None
    if kind == MambaAttentionBackendEnum.GDN_ATTN and not isinstance(module, Fused):
        support.tell_kept(f"{type(module).__name__} is not a layer that gdnkit knows")
