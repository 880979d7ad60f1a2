"""gdnkit, transformers and flash-linear-attention, which all take PyTorch tensors."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.models.kimi_linear import modeling_kimi_linear as kimi
from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

import gdnkit
from bench.cells import Work
from bench.peers import Job, Peer, copies_of

# By (per-channel gate, one token a sequence).
Functions = dict[tuple[bool, bool], Callable[..., Any]]

PRECISE, FAST = "gdnkit", "gdnkit fast"
_BF16, _BOTH = (torch.bfloat16,), (torch.float32, torch.bfloat16)


def gdnkit_peer(device: str) -> Peer:
    return Peer(PRECISE, gdnkit.__version__, _prepare_plan, device=device, dtypes=_BOTH)


def gdnkit_fast_peer() -> Peer:
    prepare = functools.partial(_prepare_plan, precision="fast")
    return Peer(FAST, gdnkit.__version__, prepare, dtypes=_BF16)


def reference(work: Work) -> tuple[Tensor, Tensor]:
    """o and the states from gdnkit's fp64 kernel, rounded no further than to fp32."""
    q, k, v, g, beta = (x.float() for x in work.tokens)
    job = _prepare_plan(work._replace(q=q, k=k, v=v, g=g, beta=beta), 0, kernel="reference")
    job.steps[0]()
    return job.results()


def transformers_peer() -> Peer:
    decorated = {
        (False, False): qwen.torch_chunk_gated_delta_rule,
        (False, True): qwen.torch_recurrent_gated_delta_rule,
        (True, False): kimi.chunk_kimi_delta_attention,
        (True, True): kimi.recurrent_kimi_delta_attention,
    }
    functions = {key: inspect.unwrap(function) for key, function in decorated.items()}
    prepare = functools.partial(_prepare_functions, functions)
    return Peer("transformers", transformers.__version__, prepare, packs=False, dtypes=_BOTH)


def fla_peer() -> Peer:
    sys.path.append(str(Path(sys.prefix, "fla-core")))  # where scripts/install-python puts it
    import fla
    from fla.ops import gated_delta_rule, kda

    functions = {
        (False, False): gated_delta_rule.chunk_gated_delta_rule,
        (False, True): gated_delta_rule.fused_recurrent_gated_delta_rule,
        (True, False): kda.chunk_kda,
        (True, True): kda.fused_recurrent_kda,
    }
    prepare = functools.partial(_prepare_functions, functions)
    return Peer("flash-linear-attention", fla.__version__, prepare, device="cuda", dtypes=_BF16)


def _prepare_plan(work: Work, threads: int, **options: Any) -> Job:
    model, cu_seqlens = work.model, work.cu_seqlens()
    plan = gdnkit.Plan(
        key_heads=model.key_heads,
        value_heads=model.value_heads,
        key_dim=model.key_dim,
        value_dim=model.value_dim,
        per_channel_gate=model.kda,
        device=str(work.q.device),
        **options,
    )
    tokens = work.batched() if cu_seqlens is None else work.tokens
    o, states = torch.zeros_like(tokens[2]), copies_of(work.state, work.copies)
    run = functools.partial(plan.run, *tokens, cu_seqlens=cu_seqlens, out=o, threads=threads)
    steps = [functools.partial(run, pool=state) for state in states]
    return Job(steps, lambda: (o.view(work.v.shape), states[0]))


def _prepare_functions(functions: Functions, work: Work, threads: int) -> Job:
    """As a transformers layer calls them: the new state is copied back into the cache."""
    torch.set_num_threads(threads)
    function = functions[work.model.kda, max(work.lengths) == 1]
    cu_seqlens = work.cu_seqlens()
    q, k, v, g, beta = work.batched() if cu_seqlens is None else (x[None] for x in work.tokens)
    options = {"g": g, "beta": beta, "cu_seqlens": cu_seqlens, "output_final_state": True}
    states, latest = copies_of(work.state, work.copies), {}

    def step(state: Tensor) -> None:
        latest["o"], final = function(q, k, v, initial_state=state, **options)
        state.copy_(final)

    steps = [functools.partial(step, state) for state in states]
    return Job(steps, lambda: (latest["o"].reshape(work.v.shape), states[0]))
