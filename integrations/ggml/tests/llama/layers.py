"""The parts of a tiny model with seeded weights, under llama.cpp's names.

No part makes a discrete choice that rounding could flip: every expert is used, and an indexer
selects more tokens than a context holds.
"""

import math
import random

import gguf_file
from gguf_file import Signed, Wide

LAYERS, ATTENTION_LAYER = 4, 2  # a linear layer comes last, where only the outputs' rows are kept
LINEAR_LAYERS = LAYERS - 1
CONTEXT = 1024
WIDTH, FFN, RANK, EXPERTS, STREAMS = 64, 32, 32, 2, 4
HEADS, HEAD, ROPE = 2, 32, 16
CONV = 4

# Text is read character by character, and every token prints as valid UTF-8.
SPECIAL = {"<unk>": 2, "<s>": 3, "</s>": 3, "<0x0A>": 6}
TOKENS = [*SPECIAL, "\u2581", *map(chr, range(33, 127))]

SIZES = {
    "block_count": LAYERS,
    "context_length": CONTEXT,
    "embedding_length": WIDTH,
    "feed_forward_length": FFN,
    "attention.head_count": HEADS,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "attention.layer_norm_epsilon": 1e-5,
    "ssm.conv_kernel": CONV,
}
MIXTURE = {
    "expert_count": EXPERTS,
    "expert_used_count": EXPERTS,
    "expert_shared_count": 1,
    "expert_gating_func": 2,
    "expert_feed_forward_length": FFN,
    "expert_shared_feed_forward_length": FFN,
}
INDEXER = {
    "attention.indexer.head_count": HEADS,
    "attention.indexer.key_length": HEAD,
    "attention.indexer.top_k": CONTEXT,
}


class Weights:
    def __init__(self, architecture):
        self.architecture = architecture
        self.keys = dict(SIZES)
        self.tensors = {}
        self.prefix = ""
        self.random = random.Random(35).random
        self.matrix("token_embd", WIDTH, len(TOKENS))

    def blocks(self):
        """Visits each layer, and yields whether it is a linear one."""
        for layer in range(LAYERS):
            self.prefix = f"blk.{layer}."
            yield layer != ATTENTION_LAYER
        self.prefix = ""

    def add(self, name, shape, low, high):
        values = [low + (high - low) * self.random() for _ in range(math.prod(shape))]
        self.tensors[self.prefix + name] = shape, values

    def matrix(self, names, *shape):
        limit = math.sqrt(3 / shape[0])
        for name in names.split():
            self.add(f"{name}.weight", shape, -limit, limit)

    def norm(self, names, *shape):
        for name in names.split():
            self.add(f"{name}.weight", shape, 0.8, 1.2)

    def bias(self, names, size):
        for name in names.split():
            self.add(f"{name}.bias", [size], -0.1, 0.1)

    def write(self, path):
        metadata = {
            "general.architecture": self.architecture,
            "tokenizer.ggml.model": "llama",
            "tokenizer.ggml.tokens": TOKENS,
            "tokenizer.ggml.token_type": [Signed(SPECIAL.get(token, 1)) for token in TOKENS],
        }
        metadata |= {f"{self.architecture}.{key}": value for key, value in self.keys.items()}
        gguf_file.write(path, metadata, self.tensors)


def output(w):
    w.norm("output_norm", WIDTH)
    w.matrix("output", WIDTH, len(TOKENS))


def delta_net(w, projections, dim=32, key_heads=2, value_heads=4):
    w.keys |= {
        "ssm.inner_size": value_heads * dim,
        "ssm.state_size": dim,
        "ssm.time_step_rank": value_heads,
        "ssm.group_count": key_heads,
    }
    values = value_heads * dim
    channels = 2 * key_heads * dim + values
    rows = {"attn_qkv": channels, "attn_gate": values}
    rows |= dict.fromkeys(["attn_qkv_gate", "ssm_in"], channels + values)
    rows |= dict.fromkeys(["ssm_beta", "ssm_alpha"], value_heads)
    rows |= dict.fromkeys(["ssm_beta_alpha", "ssm_ba"], 2 * value_heads)
    for name in projections.split():
        w.matrix(name, WIDTH, rows[name])
    w.add("ssm_conv1d.weight", [CONV, channels], -0.8, 0.8)
    w.add("ssm_dt.bias", [value_heads], -1, 1)
    w.add("ssm_a", [value_heads], -0.2, -0.01)  # slow decay, so that states matter
    w.norm("ssm_norm", dim)
    w.matrix("ssm_out", values, WIDTH)


def kda(w, gates, a_shape, bounded=False, merged=False, a_sign=-1, dim=32):
    w.keys["kda.head_dim"] = dim
    values = HEADS * dim
    if merged:
        w.matrix("attn_qkv", WIDTH, 3 * values)
    else:
        w.matrix("attn_q attn_k attn_v", WIDTH, values)
    for part in "qkv":
        w.add(f"ssm_conv1d_{part}.weight", [CONV, 1, values], -0.8, 0.8)
    for gate in gates:  # one matrix, or the two factors of one
        first, *second = gate.split()
        w.matrix(first, WIDTH, dim if second else values)
        w.matrix("".join(second), dim, values)
    w.matrix("ssm_beta", WIDTH, HEADS)
    if bounded:  # decay is slow only far down the sigmoid
        w.keys["kda.gate_lower_bound"] = -5.0
        w.add("ssm_dt.bias", [values], -6, -3)
        w.add("ssm_a", a_shape, 0.8 * a_sign, 1.4 * a_sign)
    else:
        w.add("ssm_dt.bias", [values], -1, 1)
        w.add("ssm_a", a_shape, -0.2, -0.01)
    w.norm("ssm_norm", dim)
    w.matrix("attn_output", values, WIDTH)


def attention(w, gated_queries=True):
    w.keys |= {
        "full_attention_interval": ATTENTION_LAYER + 1,
        "attention.head_count_kv": 1,
        "attention.key_length": HEAD,
        "attention.value_length": HEAD,
        "rope.dimension_count": ROPE,
    }
    w.matrix("attn_k attn_v", WIDTH, HEAD)
    w.matrix("attn_output", HEADS * HEAD, WIDTH)
    if gated_queries:
        w.matrix("attn_q", WIDTH, 2 * HEADS * HEAD)
        w.norm("attn_q_norm attn_k_norm", HEAD)
    else:
        w.matrix("attn_q", WIDTH, HEADS * HEAD)
        w.matrix("attn_gate", WIDTH, HEADS)
        w.norm("attn_q_norm", HEAD, HEADS)


def latent_attention(w, rope=ROPE, low_rank_queries=True):
    w.keys |= {
        "attention.head_count_kv": [int(layer == ATTENTION_LAYER) for layer in range(LAYERS)],
        "attention.kv_lora_rank": RANK,
        "attention.key_length": RANK + rope,
        "attention.value_length": RANK,
        "attention.key_length_mla": HEAD + rope,
        "attention.value_length_mla": HEAD,
        "rope.dimension_count": rope,
    }
    if low_rank_queries:
        w.keys["attention.q_lora_rank"] = RANK
        w.norm("attn_q_a_norm", RANK)
        w.matrix("attn_q_a", WIDTH, RANK)
        w.matrix("attn_q_b", RANK, HEADS * (HEAD + rope))
    else:
        w.matrix("attn_q", WIDTH, HEADS * (HEAD + rope))
    w.norm("attn_kv_a_norm", RANK)
    w.matrix("attn_kv_a_mqa", WIDTH, RANK + rope)
    w.matrix("attn_k_b", HEAD, RANK, HEADS)
    w.matrix("attn_v_b", RANK, HEAD, HEADS)
    w.matrix("attn_output", HEADS * HEAD, WIDTH)


def latent_indexer(w):
    w.keys |= INDEXER
    w.matrix("indexer.attn_q_b", RANK, HEADS * HEAD)
    w.matrix("indexer.attn_k", WIDTH, HEAD)
    w.matrix("indexer.proj", WIDTH, HEADS)
    w.norm("indexer.k_norm", HEAD)
    w.bias("indexer.k_norm", HEAD)


def dense(w, suffix=""):
    w.matrix(f"ffn_gate{suffix} ffn_up{suffix}", WIDTH, FFN)
    w.matrix(f"ffn_down{suffix}", FFN, WIDTH)


def experts(w, width=WIDTH):
    w.keys |= MIXTURE
    w.matrix("ffn_gate_inp", WIDTH, EXPERTS)
    w.matrix("ffn_gate_exps ffn_up_exps", width, FFN, EXPERTS)
    w.matrix("ffn_down_exps", FFN, width, EXPERTS)


def qwen_mixture(w):
    experts(w)
    dense(w, "_shexp")
    w.matrix("ffn_gate_inp_shexp", WIDTH)


def kimi_mixture(w):
    w.keys["leading_dense_block_count"] = 0
    experts(w)
    dense(w, "_shexp")
    w.bias("exp_probs_b", EXPERTS)


def ngram_embedding(w):
    """Qwen4's second convolution, which has a history of its own in the recurrent cache."""
    w.keys |= {
        "embedding_length_per_layer_input": WIDTH,
        "ple.layers": [1],
        "ple.ngram_size": 2,
        "ple.heads_per_ngram": 1,
        "ple.conv_kernel": CONV,
        "ple.eos_token_id": TOKENS.index("</s>"),
        "ple.layer_multipliers": [Wide(3), Wide(5)],
        "ple.head_offsets": [Wide(0)],
        "ple.head_vocab_sizes": [Wide(31)],
    }
    w.matrix("per_layer_token_embd", WIDTH, 31)
    w.matrix("blk.1.ple_key", WIDTH, STREAMS * WIDTH)
    w.matrix("blk.1.ple_value", WIDTH, WIDTH)
    w.matrix("blk.1.ple_conv1d", CONV, STREAMS * WIDTH)
    w.norm("blk.1.ple_norm_key blk.1.ple_norm_query blk.1.ple_norm_conv", WIDTH, STREAMS)


def decision_head(w):
    w.keys |= {"decision.routing_block_count": 1, "decision.block_count": 1}
    w.keys["decision.head_count"] = HEADS
    w.matrix("token_types", WIDTH, 3)
    blocks = [("", "cross_attn_norm_kv"), ("attn_q attn_k attn_v attn_o", "attn_norm")]
    for block, (matrices, norms) in enumerate(blocks):
        w.prefix = f"dec.blk.{block}."
        matrices += " cross_attn_q cross_attn_k cross_attn_v cross_attn_o ffn_up ffn_down"
        norms += " cross_attn_norm ffn_norm"
        w.matrix(matrices, WIDTH, WIDTH)
        w.norm(norms, WIDTH)
        w.bias(f"{matrices} {norms}", WIDTH)
    w.prefix = "decision."
    norms = "hidden_norm option_summary_norm field_norm option_norm"
    w.norm(norms, WIDTH)
    w.bias(f"{norms} scorer", WIDTH)
    w.matrix("proj_memory proj_question proj_global", WIDTH, WIDTH)
    w.matrix("proj_option_question proj_option_context proj_option_lexical", WIDTH, WIDTH)
    w.matrix("scorer", 4 * WIDTH, WIDTH)
    w.matrix("scorer_out", WIDTH, 1)
    w.bias("scorer_out", 1)
    w.add("scales", [3], 2, 4)
