"""flash-linear-attention, with the calls that its own layer makes.

It has no slots, so each turn's states are one dense tensor. Its decode works in place.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bench.gpu.cases import NORM_EPS, Case, Implementation, Step, Tensors, for_each_turn


def _precision(case: Case) -> str:
    """Its chunked kernels multiply 16-bit operands, and its recurrent one computes in fp32."""
    return "fast" if case.is_prefill else "precise"


def _prepare(case: Case, x: Tensors, turns: int) -> Step:
    states = for_each_turn(x["state"], turns)
    if not case.is_layer:
        return lambda turn: _recurrence(case, x, [x["q"], x["k"], x["v"]], states[turn])

    from fla.modules.norm.fused_norm_gate import rms_norm_gated

    # Three convolutions leave q, k and v dense. After one, they would have to be copied.
    inputs = x["qkv"].split_with_sizes(case.channels, dim=-1)
    weights = x["conv_weight"].split_with_sizes(case.channels)
    windows = torch.nn.functional.pad(x["history"], (1, 0))  # it keeps one input more
    caches = [for_each_turn(part, turns) for part in windows.split_with_sizes(case.channels, dim=1)]

    def step(turn: int) -> Sequence[Tensor]:
        parts = zip(inputs, weights, caches, strict=True)
        convolved = [_convolve(case, part, weight, cache[turn]) for part, weight, cache in parts]
        qkv = [y.view(case.batch, case.tokens, -1, case.dim) for y, _ in convolved]
        o, state = _recurrence(case, x, qkv, states[turn])
        o = rms_norm_gated(o, x["z"], x["norm_weight"], None, activation="swish", eps=NORM_EPS)
        return o, state, *(cache[..., 1:] for _, cache in convolved)

    return step


def _convolve(case: Case, x: Tensor, weight: Tensor, cache: Tensor) -> Any:
    from fla.modules.causal_conv1d import causal_conv1d, causal_conv1d_update

    if case.is_prefill:
        return causal_conv1d(
            x=x, weight=weight, initial_state=cache, output_final_state=True, activation="silu"
        )
    return causal_conv1d_update(x=x, cache=cache, weight=weight, activation="silu")


def _recurrence(case: Case, x: Tensors, qkv: list[Tensor], state: Tensor) -> Any:
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule
    from fla.ops.gated_delta_rule.fused_recurrent import fused_recurrent_gated_delta_rule_fwd

    options = {
        "g": x["g"],
        "beta": x["beta"],
        "scale": case.dim**-0.5,
        "initial_state": state,
        "A_log": x.get("A_log"),
        "dt_bias": x.get("dt_bias"),
        "use_qk_l2norm_in_kernel": case.is_layer,
        "use_beta_sigmoid_in_kernel": case.is_layer,
    }
    if case.is_prefill:
        return chunk_gated_delta_rule(
            *qkv, **options, use_gate_in_kernel=case.is_layer, output_final_state=True
        )
    return fused_recurrent_gated_delta_rule_fwd(*qkv, **options, inplace_final_state=True)


PEER = Implementation("flash-linear-attention", _precision, _prepare, rolls_back=False)
