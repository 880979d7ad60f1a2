"""Seeded models of transformers, saved as vLLM loads them."""

import json

import safetensors.torch

from models import seeded_model

_QWEN = {"hidden_size": 64, "head_dim": 64}
# vLLM's latent attention does not run on this platform.
_KIMI = {"hidden_size": 64, "linear_num_heads": 4, "layer_types": ["linear_attention"] * 3}
STOCK_HEADS = {"linear_key_head_dim": 64, "linear_value_head_dim": 64}  # for vLLM's CPU kernels


def save(folder, family, **overrides):
    model = seeded_model(family, **(_KIMI if family == "kimi_linear" else _QWEN) | overrides)
    model.save_pretrained(folder)
    if family == "kimi_linear":
        _to_moonshots_names(folder, model.config)
    return model


def _to_moonshots_names(folder, config):
    shared = "architectures model_type vocab_size hidden_size intermediate_size rms_norm_eps"
    shared += " num_hidden_layers num_attention_heads"
    fields = {name: getattr(config, name) for name in shared.split()}
    fields["linear_attn_config"] = {
        "kda_layers": [1, 2, 3],
        "full_attn_layers": [],
        "head_dim": config.linear_head_dim,
        "num_heads": config.linear_num_heads,
        "short_conv_kernel_size": config.linear_conv_kernel_dim,
        "gate_lower_bound": getattr(config, "gate_lower_bound", None),
    }
    (folder / "config.json").write_text(json.dumps(fields))
    path = folder / "model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    renamed = {name.replace("block_sparse_moe", "mlp"): x for name, x in weights.items()}
    safetensors.torch.save_file(renamed, path)
