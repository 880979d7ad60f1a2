"""What the Python package adds: the cost of a call, and a whole model with `accelerate`."""

import contextlib
import itertools
import statistics
import time
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers

import gdnkit
from bench.compare import Mismatch, distance

_PRECISE, _FAST = "with accelerate", "with accelerate, fast"


def call_overhead() -> dict[str, list[float]]:
    """Seconds a call in each turn. One token of a head of 4 leaves the kernel next to no work."""
    plan = gdnkit.Plan(key_heads=1, value_heads=1, key_dim=4, value_dim=4)

    def calls(kind: str, x: Any, gate: Any, state: Any) -> dict[str, Callable[[], object]]:
        return {
            f"`chunk_gated_delta_rule`, {kind}": lambda: gdnkit.chunk_gated_delta_rule(
                x, x, x, gate, gate, initial_state=state, output_final_state=True
            ),
            f"`fused_recurrent_gated_delta_rule`, {kind}": lambda: (
                gdnkit.fused_recurrent_gated_delta_rule(
                    x, x, x, gate, beta=gate, initial_state=state, output_final_state=True
                )
            ),
            f"`Plan.run` on a pool, {kind}": lambda: plan.run(x, x, x, gate, gate, pool=state),
        }

    tensors = torch.zeros(1, 1, 1, 4), torch.zeros(1, 1, 1), torch.zeros(1, 1, 4, 4)
    every = calls("PyTorch", *tensors) | calls("NumPy", *(x.numpy() for x in tensors))
    turns: dict[str, list[float]] = {name: [] for name in every}
    for _, (name, call) in itertools.product(range(50), every.items()):
        turns[name].append(timeit.timeit(call, number=500) / 500)
    return turns


class ModelSpeed(NamedTuple):
    """Tokens a second."""

    prefill: float
    decode: float


def seeded_model(quick: bool) -> Any:
    """The shape of Qwen3.5-0.8B. The quick one has 4 of its 24 layers and a small vocabulary."""
    torch.manual_seed(0)
    config = transformers.Qwen3_5TextConfig(
        vocab_size=1024 if quick else 248320,
        hidden_size=1024,
        intermediate_size=3584,
        num_hidden_layers=4 if quick else 24,
        num_attention_heads=8,
        num_key_value_heads=2,
        linear_num_value_heads=16,
        tie_word_embeddings=True,
    )
    return transformers.Qwen3_5ForCausalLM(config).eval()


def whole_model(model: Any, length: int, rounds: int) -> dict[str, ModelSpeed]:
    """A prompt of `length` tokens and 8 single tokens after it, without and with `accelerate`."""
    tokens = torch.randint(model.config.vocab_size, (1, length + 8))
    pieces = tokens.split_with_sizes([length] + [1] * 8, dim=1)
    variants = _variants(model)
    samples: dict[str, list[list[float]]] = {name: [] for name in variants}
    for _ in range(rounds):
        logits = []
        for name, variant in variants.items():
            cache, times = transformers.DynamicCache(config=model.config), []
            with variant(), torch.inference_mode():
                for piece in pieces:
                    start = time.perf_counter()
                    output = model(piece, cache=cache, logits_to_keep=1)
                    times.append(time.perf_counter() - start)
            logits.append(output.logits.float())
            samples[name].append(times)
        error = max(distance(found, logits[0]) for found in logits[1:])
        if not error <= (1e-3 if model.dtype == torch.float32 else 0.1):
            raise Mismatch(f"the logits with accelerate are off by {error:.1e}")
    return {
        name: ModelSpeed(
            length / statistics.median(times[0] for times in runs),
            1 / statistics.median(step for times in runs for step in times[1:]),
        )
        for name, runs in samples.items()
    }


def logit_distances(model: Any, length: int) -> dict[tuple[str, str], float]:
    """Distances between logits at every fourth position, by (what, from what). Alters `model`."""
    torch.manual_seed(0)
    _lengthen_memory(model.float())
    tokens = torch.randint(model.config.vocab_size, (1, length))

    def logits(variant: Callable[[], Any]) -> Any:
        with variant(), torch.inference_mode():
            return model(tokens, logits_to_keep=torch.arange(3, length, 4)).logits.float()

    model.bfloat16()
    found = {name: logits(variant) for name, variant in _variants(model).items()}
    model.float()  # the weights stay rounded, so only the arithmetic differs
    exact = logits(contextlib.nullcontext)
    distances = {(name, "transformers in fp32"): distance(x, exact) for name, x in found.items()}
    return distances | {(_FAST, _PRECISE): distance(found[_FAST], found[_PRECISE])}


def _variants(model: Any) -> dict[str, Callable[[], Any]]:
    variants: dict[str, Callable[[], Any]] = {
        "transformers": contextlib.nullcontext,
        _PRECISE: lambda: gdnkit.accelerate(model),
    }
    if model.dtype == torch.bfloat16:
        variants[_FAST] = lambda: gdnkit.accelerate(model, precision="fast")
    return variants


def _lengthen_memory(model: Any) -> None:
    """Fresh layers forget within a token or two and add little, which would hide their errors."""
    for name, parameter in model.named_parameters():
        if name.endswith("A_log"):
            torch.nn.init.uniform_(parameter, -6, -1)
        elif name.endswith("conv1d.weight"):
            torch.nn.init.normal_(parameter, 0, 0.5)
