"""What is measured, the most telling first, and each case's seeded tensors."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

CONV_WIDTH = 4
NORM_EPS = 1e-6


class Case(NamedTuple):
    workload: str  # as `gdnkit bench` names it
    batch: int
    tokens: int  # of each sequence
    key_heads: int = 16
    value_heads: int = 32
    dim: int = 128
    dtype: torch.dtype = torch.bfloat16

    @property
    def is_layer(self) -> bool:
        return self.workload.startswith("layer")

    @property
    def is_prefill(self) -> bool:
        return "prefill" in self.workload

    @property
    def channels(self) -> list[int]:
        """Of q, k and v."""
        return [heads * self.dim for heads in (self.key_heads, self.key_heads, self.value_heads)]

    def turns(self, cache_bytes: int) -> int:
        """How many calls a graph makes, each on states of its own. A decode's leave the cache."""
        state_bytes = 4 * self.batch * self.value_heads * self.dim**2
        return 4 if self.is_prefill else max(4, math.ceil(4 * cache_bytes / state_bytes))

    def __str__(self) -> str:
        return f"{self.workload} {self.key_heads}/{self.value_heads} {self.batch} x {self.tokens}"


CASES = (
    Case("prefill-fast", 1, 8192),
    Case("decode", 128, 1),
    Case("decode", 1, 1),
    Case("verify-chain", 128, 4),
    Case("prefill-fast", 8, 1024),
    Case("prefill", 1, 8192),
    Case("prefill", 8, 1024),
    Case("prefill-fast", 1, 32768, key_heads=2, value_heads=8),
    Case("layer-decode", 128, 1),
    Case("layer-decode", 1, 1),
    Case("layer-prefill-fast", 1, 8192),
    Case("layer-prefill", 1, 8192),
    Case("layer-prefill-fast", 8, 1024),
    Case("layer-prefill", 8, 1024),
)

# Each kind of call once, for the emulator. Triton's interpreter cannot multiply bfloat16.
TINY_CASES = tuple(
    Case(workload, 2, tokens, key_heads=1, value_heads=2, dim=16, dtype=torch.float16)
    for workload, tokens in {
        "prefill-fast": 20,
        "decode": 1,
        "verify-chain": 4,
        "layer-decode": 1,
        "layer-prefill": 20,
    }.items()
)

Tensors = dict[str, Tensor]

# Takes a turn. Returns o, the new states and, for a layer, the new histories of q, k and v.
Step = Callable[[int], Sequence[Tensor]]


class Implementation(NamedTuple):
    name: str
    precision: Callable[[Case], str]
    prepare: Callable[[Case, Tensors, int], Step]  # takes the number of turns
    rolls_back: bool  # after a verify its state follows the accepted drafts, and not all of them


def make_tensors(case: Case, memory: torch.device) -> Tensors:
    """A layer gets raw projections. The bare recurrence gets unit keys and logarithms of decays."""
    torch.manual_seed(0)
    tokens, heads, dim = (case.batch, case.tokens), case.value_heads, case.dim
    with torch.device(memory):
        fp32 = {"state": 0.1 * torch.randn(case.batch, heads, dim, dim)}
        if case.is_layer:
            channels = sum(case.channels)
            fp32 |= {"A_log": torch.rand(heads) - 3, "dt_bias": torch.randn(heads)}
            narrow = {
                "qkv": torch.randn(*tokens, channels),
                "g": torch.randn(*tokens, heads),
                "beta": torch.randn(*tokens, heads),
                "z": torch.randn(*tokens, heads, dim),
                "history": torch.randn(case.batch, channels, CONV_WIDTH - 1),
                "conv_weight": torch.randn(channels, CONV_WIDTH) / 2,
                "norm_weight": torch.rand(dim) + 0.5,
            }
        else:
            fp32["g"] = -0.1 * torch.rand(*tokens, heads)
            q, k = torch.nn.functional.normalize(
                torch.randn(2, *tokens, case.key_heads, dim), dim=-1
            )
            v, beta = torch.randn(*tokens, heads, dim), torch.rand(*tokens, heads)
            narrow = {"q": q, "k": k, "v": v, "beta": beta}
    return fp32 | {name: value.to(case.dtype) for name, value in narrow.items()}


def for_each_turn(x: Tensor, turns: int) -> Tensor:
    """Dense copies along a new first axis."""
    return x.expand(turns, *x.shape).clone(memory_format=torch.contiguous_format)
