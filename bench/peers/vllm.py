"""vLLM's CPU kernels, called as its layer calls them: one for single tokens, one for the rest."""

import functools
import itertools
from pathlib import Path
from typing import Any

import torch

from bench.cells import Work
from bench.peers import Job, Peer, copies_of, one_after_another

LIBRARY = "libvllm_gdn.so"  # which scripts/install-vllm-kernel builds

# Its layer has the kernels normalise q and k. No other peer does that here, and it costs about 2%.
_L2NORM = False


def vllm_peer(folder: Path) -> Peer:
    torch.ops.load_library(str(folder / LIBRARY))  # type: ignore[no-untyped-call]
    return peer_of(torch.ops.vllm_gdn)


def peer_of(kernels: Any) -> Peer:
    return Peer(
        "vLLM",
        kernels.version(),
        functools.partial(_prepare, kernels),
        supports=lambda model: not model.kda and model.key_dim == model.value_dim in (64, 128),
        dtypes=(torch.bfloat16,),
    )


def _prepare(kernels: Any, work: Work, threads: int) -> Job:
    torch.set_num_threads(threads)
    runs = work.runs(kind=lambda length: length == 1)
    return one_after_another([_prepare_run(kernels, run) for run in runs])


def _prepare_run(kernels: Any, work: Work) -> Job:
    q, k, v, g, beta = (x[None] for x in work.tokens)
    slots = torch.arange(len(work.lengths), dtype=torch.int32)
    bounds = torch.tensor([0, *itertools.accumulate(work.lengths)], dtype=torch.int32)
    states, latest = copies_of(work.state, work.copies), {}

    def prefill(state: torch.Tensor) -> None:
        # The flags are output_final_state, head_first and use_qk_l2norm_in_kernel.
        latest["o"], _ = kernels.prefill(
            q, k, v, g, beta, state, True, bounds, False, _L2NORM, slots, 1e-6
        )

    # The decode kernel takes the gates before their activations: -softplus(a) and sigmoid(b).
    a, b = (-work.g).expm1().log().bfloat16(), work.beta.logit()
    a_log = torch.zeros(work.model.value_heads)
    dt_bias = a_log.bfloat16()

    def decode(state: torch.Tensor) -> None:
        latest["o"] = kernels.decode(
            a_log, dt_bias, q, k, v, a, b, state, slots, bounds, _L2NORM, 1.0, 20.0
        )

    step = decode if max(work.lengths) == 1 else prefill
    steps = [functools.partial(step, state) for state in states]
    return Job(steps, lambda: (latest["o"].view(work.v.shape), states[0]))
