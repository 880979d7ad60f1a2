"""The backward pass beside transformers: the rule alone, and a step of LoRA fine-tuning."""

import contextlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import peft
import torch
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule

import gdnkit
from bench.compare import Mismatch, distance
from bench.package import seeded_model

KEY_HEADS, VALUE_HEADS, DIM = 16, 32, 128


class Cost(NamedTuple):
    seconds: float
    saved_bytes: int  # of activations, for the backward pass


# Returns the loss and the tensors whose gradients are wanted.
Forward = Callable[[], tuple[Any, list[Any]]]


def rule(length: int, rounds: int) -> dict[str, Cost]:
    torch.manual_seed(0)
    q, k = torch.randn(2, 1, length, KEY_HEADS, DIM)
    v, weight = torch.randn(2, 1, length, VALUE_HEADS, DIM)
    g, beta = torch.rand(2, 1, length, VALUE_HEADS)
    leaves = [x.clone().requires_grad_() for x in (q, k, v, -0.1 * g, beta)]

    def through(function: Any) -> Forward:
        def forward() -> tuple[Any, list[Any]]:
            o, _ = function(*leaves, use_qk_l2norm_in_kernel=True)
            return torch.dot(o.flatten(), weight.flatten()), leaves

        return forward

    functions = {
        "transformers": torch_chunk_gated_delta_rule,
        "gdnkit": gdnkit.chunk_gated_delta_rule,
    }
    return _compare({name: through(each) for name, each in functions.items()}, [weight], rounds)


def lora_step(length: int, rounds: int) -> dict[str, Cost]:
    """Forward and backward, on four layers of Qwen3.5-0.8B's width."""
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(seeded_model(quick=True), config).train()
    tokens = torch.randint(model.config.vocab_size, (1, length))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]

    def through(switch: Callable[[], Any]) -> Forward:
        def forward() -> tuple[Any, list[Any]]:
            with switch():
                return model(tokens, labels=tokens, use_cache=False).loss, trained

        return forward

    variants = {
        "transformers": through(contextlib.nullcontext),
        "gdnkit": through(lambda: gdnkit.accelerate(model)),
    }
    return _compare(variants, list(model.parameters()), rounds)


def _compare(variants: dict[str, Forward], weights: list[Any], rounds: int) -> dict[str, Cost]:
    """The variants take turns, and the best turn counts."""
    best: dict[str, Cost] = {}
    for _ in range(rounds):
        gradients = []
        for name, forward in variants.items():
            cost, gradient = _step(forward, weights)
            best[name] = min(best.get(name, cost), cost)
            gradients.append(gradient)
        if not (error := distance(*gradients)) <= 1e-3:
            raise Mismatch(f"the gradients are off by {error:.1e}")
    return best


def _step(forward: Forward, weights: list[Any]) -> tuple[Cost, Any]:
    saved: dict[int, int] = {}

    def note(tensor: Any) -> Any:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    start = time.perf_counter()
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss, leaves = forward()
    gradients = torch.autograd.grad(loss, leaves)
    seconds = time.perf_counter() - start
    for weight in weights:
        saved.pop(weight.untyped_storage().data_ptr(), None)
    return Cost(seconds, sum(saved.values())), torch.cat([each.flatten() for each in gradients])
