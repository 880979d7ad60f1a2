"""What the benchmark runs in an engine's process."""

import inspect
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

_OPERATORS = "cpu_gdn_attention_core", "gdnkit_layer"
_calls: list[tuple[str, float]] = []  # an operator and its seconds


class Timing(NamedTuple):
    step: float  # seconds of the whole engine
    layer: float  # seconds of one layer's operator


class Run(NamedTuple):
    operators: set[str]
    prefill: Timing  # of the first step
    decodes: list[Timing]  # of each step in which every sequence decoded


def time_operators() -> None:
    """Has the layer's operator, vLLM's or gdnkit's, time itself, also within a compiled model."""
    from vllm.utils import torch_utils

    register = torch_utils.direct_register_custom_op

    def register_timed(
        op_name: str, op_func: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> None:
        def timed(*operands: Any, **keywords: Any) -> None:
            start = time.perf_counter()
            op_func(*operands, **keywords)
            _calls.append((op_name, time.perf_counter() - start))

        if op_name in _OPERATORS:  # PyTorch infers the schema from the signature
            vars(timed)["__signature__"] = inspect.signature(op_func, eval_str=True)
        register(op_name, timed if op_name in _OPERATORS else op_func, *args, **kwargs)

    torch_utils.direct_register_custom_op = register_timed


def generate(llm: Any, batch: int, prompt_length: int, decodes: int) -> Run:
    """All prompts enter in the first step."""
    from vllm import SamplingParams

    engine, seeded = llm.llm_engine, torch.Generator().manual_seed(0)
    greedy = SamplingParams(
        temperature=0, max_tokens=1 + decodes, ignore_eos=True, detokenize=False
    )
    for number, ids in enumerate(torch.randint(1000, (batch, prompt_length), generator=seeded)):
        engine.add_request(str(number), {"prompt_token_ids": ids.tolist()}, greedy)
    timings: list[Timing] = []
    operators = set()
    while engine.has_unfinished_requests():
        _calls.clear()
        start = time.perf_counter()
        _at_depth(37 * len(timings) % 150, engine.step)
        seconds = time.perf_counter() - start
        if _calls:
            operators |= {name for name, _ in _calls}
            timings.append(Timing(seconds, sum(each for _, each in _calls) / len(_calls)))
    if len(timings) != 1 + decodes:
        raise RuntimeError(f"found {len(timings)} steps, expected {1 + decodes}")
    return Run(operators, timings[0], timings[1:])


def _at_depth(frames: int, function: Callable[[], object]) -> object:
    """CPython maps and unmaps memory for each call that crosses a 16 KiB boundary of its stack.

    That can cost an operator more than its kernel. Varying the depth keeps such luck, on either
    side, out of the medians.
    """
    return _at_depth(frames - 1, function) if frames else function()


def logprobs(llm: Any) -> list[float]:
    """Of each token of a seeded prompt, given those before it."""
    from vllm import SamplingParams

    ids = torch.randint(1000, (64,), generator=torch.Generator().manual_seed(0)).tolist()
    scoring = SamplingParams(max_tokens=1, prompt_logprobs=0, detokenize=False)
    (reply,) = llm.generate([{"prompt_token_ids": ids}], scoring, use_tqdm=False)
    return [
        top[token].logprob for token, top in zip(ids[1:], reply.prompt_logprobs[1:], strict=True)
    ]
