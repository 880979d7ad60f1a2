"""gdnkit, called as a server would: in place, on slots of a pool."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import gdnkit
from bench.gpu.cases import CONV_WIDTH, NORM_EPS, Case, Implementation, Step, Tensors, for_each_turn

LAYER = {
    "qk_l2norm": True,
    "gate": "softplus",
    "beta_form": "sigmoid",
    "conv_width": CONV_WIDTH,
    "gated_norm": True,
    "norm_eps": NORM_EPS,
}
WEIGHTS = "A_log", "dt_bias", "conv_weight", "norm_weight"


def on(device: str) -> Implementation:
    return Implementation("gdnkit-python", _precision, functools.partial(_prepare, device), True)


def _precision(case: Case) -> gdnkit.Precision:
    return "fast" if case.workload.endswith("-fast") else "precise"


def _prepare(device: str, case: Case, x: Tensors, turns: int) -> Step:
    options: dict[str, Any] = LAYER if case.is_layer else {}
    plan = gdnkit.Plan(
        key_heads=case.key_heads,
        value_heads=case.value_heads,
        key_dim=case.dim,
        value_dim=case.dim,
        device=device,
        precision=_precision(case),
        **options,
    )
    states = for_each_turn(x["state"], turns)
    pool = gdnkit.Pool(states.flatten(0, 1))
    q, k, v = plan.split_qkv(x["qkv"]) if case.is_layer else (x["q"], x["k"], x["v"])
    o = v.new_zeros(v.shape)
    operands: dict[str, Any] = {"q": q, "k": k, "v": v, "g": x["g"], "beta": x["beta"], "out": o}
    written = [states]
    if case.is_layer:
        histories = for_each_turn(x["history"].mT, turns).mT  # laid out as by Plan.new_pool
        pool = gdnkit.Pool(pool.state, histories.flatten(0, 1))
        written += histories.split_with_sizes(case.channels, dim=2)
        operands["z"] = x["z"]

    indices: dict[str, Any] = {"dtype": torch.int32, "device": o.device}
    slots = torch.arange(turns * case.batch, **indices).view(turns, -1)
    last_accepted = torch.full([case.batch], case.tokens - 2, **indices)
    if not case.is_prefill:
        operands = {name: value.flatten(0, 1) for name, value in operands.items()}
        operands["cu_seqlens"] = torch.arange(case.batch + 1, **indices) * case.tokens
        operands["max_seqlen"] = case.tokens
    operands |= {name: x.get(name) for name in WEIGHTS}

    def step(turn: int) -> Sequence[Tensor]:
        if case.workload == "verify-chain":
            plan.verify(**operands, pool=pool, slots=slots[turn])[1].commit(last_accepted)
        else:
            plan.run(**operands, pool=pool, slots=slots[turn])
        return o, *(each[turn] for each in written)

    return step
