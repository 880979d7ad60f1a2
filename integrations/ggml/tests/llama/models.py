"""A tiny seeded model of each of llama.cpp's architectures that has a Gated DeltaNet or KDA layer.

Run as a program, it prints their names.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import layers
from layers import EXPERTS, HEAD, HEADS, RANK, STREAMS, WIDTH

SEPARATE = "attn_qkv attn_gate ssm_beta ssm_alpha"
MERGED = "attn_qkv_gate ssm_beta_alpha"
LOW_RANK_GATES = ["ssm_f_a ssm_f_b", "ssm_g_a ssm_g_b"]
ROPE_SECTIONS = {"rope.dimension_sections": [3, 3, 2, 0]}


def qwen(w, projections=SEPARATE, ffn=layers.qwen_mixture, keys=ROPE_SECTIONS, **sizes):
    w.keys |= keys
    layers.output(w)
    for linear in w.blocks():
        w.norm("attn_norm post_attention_norm", WIDTH)
        if linear:
            layers.delta_net(w, projections, **sizes)
        else:
            layers.attention(w)
        ffn(w)


def clef(w):
    qwen(w, ffn=layers.dense)
    layers.decision_head(w)


def qwen4exp(w, projections=SEPARATE):
    w.keys |= ROPE_SECTIONS | layers.INDEXER | {"attention.compress_ratios": [0, 0, 4, 0]}
    w.keys |= {"hyper_connection.count": STREAMS, "hyper_connection.low_rank": RANK}

    def mixer(name):
        w.norm(f"{name}_norm", WIDTH, STREAMS)
        w.matrix(f"{name}_down", STREAMS * WIDTH, RANK)
        w.matrix(f"{name}_up", RANK, STREAMS * WIDTH)

    mixer("output_hc")
    w.matrix("output", WIDTH, len(layers.TOKENS))
    layers.ngram_embedding(w)
    for linear in w.blocks():
        mixer("hc_attn")
        mixer("hc_ffn")
        w.matrix("hc_attn_inject hc_ffn_inject", STREAMS * WIDTH, STREAMS)
        if linear:
            layers.delta_net(w, projections)
        else:
            layers.attention(w)
            w.matrix("indexer.q_proj", WIDTH, HEADS * HEAD)
            w.matrix("indexer.k_proj", WIDTH, HEAD)
            w.norm("indexer.q_norm indexer.k_norm", HEAD)
        layers.qwen_mixture(w)


def zonos3(w):
    w.keys |= {"leading_dense_block_count": 0, "moe_latent_size": RANK}
    w.norm("output_norm", WIDTH)
    w.matrix("output_res_score", WIDTH)
    for linear in w.blocks():
        w.norm("attn_norm ffn_norm", WIDTH)
        w.matrix("attn_res_score ffn_res_score", WIDTH)
        if linear:
            layers.delta_net(w, SEPARATE, value_heads=2)
        else:
            layers.attention(w, gated_queries=False)
        layers.experts(w, RANK)
        w.bias("exp_probs_b", EXPERTS)
        w.matrix("ffn_latent_down", WIDTH, RANK)
        w.matrix("ffn_latent_up", RANK, WIDTH)


def kimi_blocks(w, rope=layers.ROPE, low_rank_queries=True, **kda):
    """Adds what the KDA architectures share, and yields as `Weights.blocks` does for the rest."""
    layers.output(w)
    for linear in w.blocks():
        w.norm("attn_norm ffn_norm", WIDTH)
        if linear:
            layers.kda(w, **kda)
        else:
            layers.latent_attention(w, rope, low_rank_queries)
        layers.kimi_mixture(w)
        yield linear


def kimi_linear(w, merged=False):
    kda = {"gates": LOW_RANK_GATES, "a_shape": [1, HEADS], "merged": merged}
    list(kimi_blocks(w, low_rank_queries=False, **kda))


def kimi_k3(w, bounded=True, indexer=False):
    w.keys |= {"activation.situ_beta": 4.0, "activation.situ_linear_beta": 25.0}
    w.keys["attn_res.block_size"] = 2
    w.matrix("output_res_score", WIDTH)
    gates = ["ssm_f_a ssm_f_b", "ssm_g"]
    for linear in kimi_blocks(w, gates=gates, a_shape=[HEADS], bounded=bounded):
        w.matrix("attn_res_score ffn_res_score", WIDTH)
        if indexer and not linear:
            layers.latent_indexer(w)


def glm5_next(w):
    w.keys |= {
        "attention.indexer.kpool": 4,
        "hyper_connection.count": STREAMS,
        "hyper_connection.sinkhorn_iterations": 2,
        "hyper_connection.epsilon": 1e-6,
    }
    mixes = (2 + STREAMS) * STREAMS
    for linear in kimi_blocks(w, rope=0, gates=LOW_RANK_GATES, a_shape=[HEADS], bounded=True):
        w.matrix("hc_attn_fn hc_ffn_fn", STREAMS * WIDTH, mixes)
        w.matrix("hc_attn_base hc_ffn_base", mixes)
        w.norm("hc_attn_scale hc_ffn_scale", 3)
        if not linear:
            layers.latent_indexer(w)
            w.matrix("indexer_compressor_gate", WIDTH, HEAD)
            w.matrix("indexer_compressor_ape", HEAD, 4)


def bailingmoe3(w):
    gates = ["ssm_f_a", "ssm_g_a"]
    for linear in kimi_blocks(w, gates=gates, a_shape=[1, HEADS], bounded=True, a_sign=1):
        if not linear:
            w.matrix("attn_gate", WIDTH, HEADS)


@dataclass
class Model:
    build: Callable
    # An architecture that llama.cpp must know to load this model; "" if every version can.
    needs: str = ""


qwen3next = partial(qwen, keys={})

# Named ARCHITECTURE or ARCHITECTURE.VARIANT.
MODELS = {
    "qwen35": Model(partial(qwen, ffn=layers.dense)),
    "qwen35.merged": Model(partial(qwen, projections=MERGED, ffn=layers.dense), "qwen4exp"),
    "qwen35moe": Model(partial(qwen, dim=128, key_heads=1, value_heads=1)),  # the real heads' size
    "qwen3next": Model(partial(qwen3next, projections="attn_qkv attn_gate ssm_ba")),
    "qwen3next.merged": Model(partial(qwen3next, projections="ssm_in ssm_ba")),
    "qwen4exp": Model(qwen4exp, "qwen4exp"),
    "qwen4exp.merged": Model(partial(qwen4exp, projections=MERGED), "qwen4exp"),
    "clover_moe": Model(partial(qwen, keys={}), "clover_moe"),
    "zonos3": Model(zonos3, "zonos3"),
    "clef": Model(clef, "clef"),
    "kimi-linear": Model(kimi_linear),
    "kimi-linear.merged": Model(partial(kimi_linear, merged=True), "qwen4exp"),
    "kimi-k3": Model(kimi_k3, "kimi-k3"),
    "kimi-k3.softplus": Model(partial(kimi_k3, bounded=False), "kimi-k3"),
    "kimi-k31": Model(partial(kimi_k3, indexer=True), "kimi-k31"),
    "glm5-next": Model(glm5_next, "glm5-next"),
    "bailingmoe3": Model(bailingmoe3, "bailingmoe3"),
}


def write(name, directory):
    weights = layers.Weights(name.partition(".")[0])
    MODELS[name].build(weights)
    path = directory / f"{name}.gguf"
    weights.write(path)
    return path


if __name__ == "__main__":
    print(*MODELS, sep=";", end="")
