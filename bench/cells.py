"""What is measured: the models, the grid of cells, and each cell's seeded inputs."""

import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor


class Model(NamedTuple):
    name: str
    key_heads: int
    value_heads: int
    key_dim: int = 128
    value_dim: int = 128
    kda: bool = False


DEFAULT_MODEL = Model("qwen3-next", 16, 32)
OTHER_MODELS = (
    Model("qwen3.5-0.8b", 16, 16),
    Model("qwen3.5-27b", 16, 48),
    Model("kimi-linear", 32, 32, kda=True),
    Model("olmo-hybrid", 30, 30, 96, 192),
)


class Cell(NamedTuple):
    model: Model
    lengths: tuple[int, ...]  # one for each sequence of the batch
    cold: bool = False  # the states come from memory, not from the cache
    threads: int = 1
    device: str = "cpu"
    dtype: torch.dtype = torch.float32  # of q, k, v, beta and o; g and the states are fp32

    @property
    def ragged(self) -> bool:
        return len(set(self.lengths)) > 1

    @property
    def batch(self) -> str:
        if self.ragged:
            return f"{len(self.lengths)}x{min(self.lengths)}..{max(self.lengths)}"
        return f"{len(self.lengths)}x{self.lengths[0]}"

    @property
    def token_heads(self) -> int:
        return sum(self.lengths) * self.model.value_heads

    @property
    def bf16_on_cpu(self) -> bool:
        return self.device == "cpu" and self.dtype == torch.bfloat16

    def __str__(self) -> str:
        name = self.model.name + " bf16" * self.bf16_on_cpu
        where = f"threads={self.threads}" if self.device == "cpu" else self.device
        return f"{name} {self.batch} {'cold' if self.cold else 'hot'} {where}"


def grid(quick: bool) -> list[Cell]:
    one_sequence = 1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 128, 512, 2048, 8192, 32768
    mixed = (512, 100, 37, 7) + (1,) * 28
    hot = [(n,) for n in one_sequence] + [(1,) * 4, (128,) * 8, tuple(range(1, 17)), mixed]
    cold = [(1,), (2,), (4,), (8,), (16,), (1,) * 8, (1,) * 64, (4,) * 64]
    others_hot, others_cold = [(1,), (4,), (16,), (512,)], [(1,), (1,) * 64]
    bf16_hot, bf16_cold = [(1,), (16,), (128,), (512,), (2048,), mixed], [(1,), (1,) * 64]
    if quick:
        hot, cold = [(1,), (4,), (16,), (512,), (1, 20, 3)], [(1,)]
        others_hot, others_cold = [(16,)], []
        bf16_hot, bf16_cold = [(512,), (1, 20, 3)], []

    cells = [Cell(DEFAULT_MODEL, lengths) for lengths in hot]
    cells += [Cell(DEFAULT_MODEL, lengths, cold=True) for lengths in cold]
    for model in OTHER_MODELS:
        cells += [Cell(model, lengths) for lengths in others_hot]
        cells += [Cell(model, lengths, cold=True) for lengths in others_cold]
    bf16 = [Cell(DEFAULT_MODEL, lengths, dtype=torch.bfloat16) for lengths in bf16_hot]
    bf16 += [Cell(DEFAULT_MODEL, lengths, cold=True, dtype=torch.bfloat16) for lengths in bf16_cold]
    on_cpu = [cell._replace(threads=n) for kind in (cells, bf16) for n in (1, 2) for cell in kind]
    on_gpu = [cell._replace(device="cuda", dtype=torch.bfloat16) for cell in cells if not cell.cold]
    return on_cpu + on_gpu if torch.cuda.is_available() else on_cpu


class Work(NamedTuple):
    """A packed batch. Keys have unit length and gates are logarithms, which every peer accepts."""

    model: Model
    lengths: tuple[int, ...]
    q: Tensor  # [T, Hk, K]
    k: Tensor
    v: Tensor  # [T, Hv, V]
    g: Tensor  # [T, Hv] or [T, Hv, K]
    beta: Tensor  # [T, Hv]
    state: Tensor  # [N, Hv, K, V]
    copies: int  # of the states, which successive calls take in turn

    @property
    def tokens(self) -> tuple[Tensor, ...]:
        return self.q, self.k, self.v, self.g, self.beta

    def batched(self) -> list[Tensor]:
        """The tokens as [N, L, ...], for sequences of one length."""
        return [x.view(len(self.lengths), -1, *x.shape[1:]) for x in self.tokens]

    def cu_seqlens(self) -> Tensor | None:
        """None where `batched` serves."""
        bounds = [0, *itertools.accumulate(self.lengths)]
        ragged = len(set(self.lengths)) > 1
        return torch.tensor(bounds, dtype=torch.int32, device=self.q.device) if ragged else None

    def runs(self, kind: Callable[[int], object] | None = None) -> Iterator["Work"]:
        """The batch as runs of equal length, or of lengths of one `kind`."""
        token = sequence = 0
        for _, group in itertools.groupby(self.lengths, kind):
            lengths = tuple(group)
            q, k, v, g, beta = (x[token : token + sum(lengths)] for x in self.tokens)
            state = self.state[sequence : sequence + len(lengths)]
            yield Work(self.model, lengths, q, k, v, g, beta, state, self.copies)
            token, sequence = token + sum(lengths), sequence + len(lengths)


def make_work(cell: Cell) -> Work:
    torch.manual_seed(0)
    _, key_heads, heads, key_dim, value_dim, kda = cell.model
    tokens = sum(cell.lengths)
    with torch.device(cell.device):
        q, k = torch.nn.functional.normalize(
            torch.rand(2, tokens, key_heads, key_dim) - 0.5, dim=-1
        )
        v = torch.rand(tokens, heads, value_dim) - 0.5
        g = -0.1 * torch.rand((tokens, heads, key_dim) if kda else (tokens, heads))
        beta = torch.rand(tokens, heads)
        state = torch.rand(len(cell.lengths), heads, key_dim, value_dim) - 0.5
    copies = math.ceil(4 * _last_level_cache() / state.nbytes) if cell.cold else 1
    q, k, v, beta = (x.to(cell.dtype) for x in (q, k, v, beta))
    return Work(cell.model, cell.lengths, q, k, v, g, beta, state, copies)


def _last_level_cache() -> int:
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(file.read_text().strip("K\n")) << 10 for file in files), default=64 << 20)
