"""The operator that a compiled model calls. It finds its layer and its step only when it runs."""

from typing import Any

from torch import Tensor
from vllm.compilation.breakable_cudagraph import eager_break_during_capture
from vllm.forward_context import get_forward_context
from vllm.utils import torch_utils
from vllm.utils.torch_utils import LayerNameType

from gdnkit._vllm.step import Tokens, step_of

_NAME = "gdnkit_layer"


def _run(
    qkv: Tensor, g: Tensor, beta: Tensor, z: Tensor, out: Tensor, layer_name: LayerNameType
) -> None:
    context, name = get_forward_context(), torch_utils._resolve_layer_name(layer_name)
    module, tokens = context.no_compile_layers[name], Tokens(qkv, g, beta, z)
    layer, metadata = module.fused_layer(), (context.attn_metadata or {}).get(name)
    if metadata is None:
        # vLLM is measuring the memory that a step takes, of which the workspace is a part.
        layer.run(tokens, out)
    else:
        step_of(metadata, name, layer.plan.conv_width).run(layer, module.cache(), tokens, out)


_kernel = eager_break_during_capture(_run)
torch_utils.direct_register_custom_op(_NAME, _kernel, mutates_args=["out"])
_operator = torch_utils.eager_bypass_custom_op(_NAME, _kernel)


def call(layer_name: str, tokens: Tokens, out: Tensor) -> None:
    _operator(*tokens, out, torch_utils._encode_layer_name(layer_name))


def announce(config: Any) -> None:
    """Tells the compiler of this `VllmConfig` that the model calls the operator."""
    # vLLM reloads a compiled model unchecked if the config is the same, with or without gdnkit.
    config.additional_config["gdnkit"] = True
    # Piecewise CUDA graphs have to leave out what depends on the step, as they do vLLM's operator.
    splitting_ops = config.compilation_config.splitting_ops or []
    if "vllm::qwen_gdn_attention_core" in splitting_ops and f"vllm::{_NAME}" not in splitting_ops:
        splitting_ops.append(f"vllm::{_NAME}")
