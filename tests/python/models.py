"""Small seeded models of every family that `accelerate` knows."""

import pytest
import torch
import transformers

RELEASE = tuple(map(int, transformers.__version__.split(".")[:2]))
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
LATENT = {
    "mlp_layer_types": ["dense"] * 3,
    "kv_lora_rank": 16,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 16,
}
KIMI = LATENT | DENSE | {"linear_num_heads": 3, "linear_head_dim": 16}
QWEN = GROUPED | {"head_dim": 32}
QWEN4 = QWEN | {
    "hc_count": 2,
    "hc_lowrank": 8,
    "indexer_n_heads": 2,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 32,
    "indexer_budget": 128,
    "indexer_compress_ratio": 4,
}
GLM = {
    "q_lora_rank": 16,
    "qk_rope_head_dim": 0,
    "index_head_dim": 16,
    "index_n_heads": 2,
    "index_topk": 128,
    "hc_mult": 2,
    "hc_sinkhorn_iters": 2,
    "linear_lower_bound": -0.5,
}
VISION = {"depth": 0, "hidden_size": 8, "num_heads": 1, "out_hidden_size": 48}
BAILING = LATENT | DENSE | {"head_dim": 16, "kda_lower_bound": -0.5, "num_mtp_layers": 0}
FAMILIES = {
    "qwen3_5": ("Qwen3_5TextConfig", QWEN | DENSE),
    "qwen3_5_moe": ("Qwen3_5MoeTextConfig", QWEN | EXPERTS),
    "qwen3_next": ("Qwen3NextConfig", QWEN | DENSE | EXPERTS),
    "qwen4": ("Qwen4TextConfig", QWEN4 | DENSE | {"output_gate_type": "sigmoid"}),
    "qwen4_moe": ("Qwen4MoeTextConfig", QWEN4 | EXPERTS),
    "qwen4_exp": ("Qwen4ExpTextConfig", QWEN4 | EXPERTS),
    "lara_mini": ("LaraMiniConfig", QWEN | EXPERTS),
    "olmo_hybrid": ("OlmoHybridConfig", GROUPED | DENSE),
    "kimi_linear": ("KimiLinearConfig", KIMI),
    "glm5_next": ("Glm5NextTextConfig", KIMI | GLM),
    "bailing_hybrid": ("BailingHybridConfig", BAILING),
}
# One family for each way of laying out the projections.
LAYOUTS = ["qwen3_5", "qwen3_next", "olmo_hybrid", "kimi_linear", "bailing_hybrid"]


def needs_transformers(release):
    return pytest.mark.skipif(release > RELEASE, reason=f"needs transformers {release}")


PACKING_FAMILIES = [
    pytest.param(family, marks=needs_transformers((5, 26))) if family == "glm5_next" else family
    for family in FAMILIES
]


def seeded_model(family, **overrides):
    config_class, fields = FAMILIES[family]
    if not hasattr(transformers, config_class):
        pytest.skip("a family of a later transformers")
    torch.manual_seed(0)
    config = getattr(transformers, config_class)(**COMMON | fields | overrides)
    if family == "glm5_next":  # it comes only with a vision tower
        vision = VISION | {"intermediate_size": 8, "projection_intermediate_size": 8}
        config = transformers.Glm5NextConfig(text_config=config.to_dict(), vision_config=vision)
        model = transformers.Glm5NextForConditionalGeneration(config).eval()
    else:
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


def new_cache(model):
    return transformers.DynamicCache(config=model.config)


def prompt(batch, length):
    generator = torch.Generator().manual_seed(length)
    return torch.randint(1, COMMON["vocab_size"], (batch, length), generator=generator)
