"""Small seeded models of every family that `accelerate` knows."""

import torch
import transformers

COMMON = {
    "vocab_size": 96,
    "hidden_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "layer_types": ["linear_attention", "full_attention", "linear_attention"],
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
    "initializer_range": 0.15,
}
GROUPED = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 24,
}
DENSE = {"intermediate_size": 64}
EXPERTS = {
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "shared_expert_intermediate_size": 16,
}
KIMI = {
    "linear_num_heads": 3,
    "linear_head_dim": 16,
    "mlp_layer_types": ["dense"] * 3,
    "kv_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 16,
}
FAMILIES = {
    "qwen3_5": ("Qwen3_5TextConfig", GROUPED | DENSE | {"head_dim": 32}),
    "qwen3_5_moe": ("Qwen3_5MoeTextConfig", GROUPED | EXPERTS | {"head_dim": 32}),
    "qwen3_next": ("Qwen3NextConfig", GROUPED | DENSE | EXPERTS | {"head_dim": 32}),
    "kimi_linear": ("KimiLinearConfig", KIMI | DENSE),
    "olmo_hybrid": ("OlmoHybridConfig", GROUPED | DENSE),
}


def seeded_model(family, **overrides):
    config_class, fields = FAMILIES[family]
    torch.manual_seed(0)
    config = getattr(transformers, config_class)(**COMMON | fields | overrides)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    # The usual initialisation forgets within a token or two, which would hide a lost state,
    # and sets norm weights to one, which would hide a lost weight.
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("A_log"):
                parameter.uniform_(-4, -1)
            elif name.endswith("dt_bias"):
                parameter.uniform_(-1, 1)
            elif name.endswith((".o_norm.weight", "linear_attn.norm.weight")):
                parameter.uniform_(0.5, 1.5)
            elif name.endswith("conv1d.weight"):
                parameter.normal_(0, 0.5)
    return model


def first_layer(model):
    return next(module for module in model.modules() if hasattr(module, "conv1d"))


def prompt(batch, length):
    generator = torch.Generator().manual_seed(length)
    return torch.randint(1, COMMON["vocab_size"], (batch, length), generator=generator)
