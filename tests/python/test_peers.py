"""ONNX Runtime and transformers as outside judges, and the benchmark that drives them."""

import sys
import timeit

import pytest
import torch

import gdnkit
from bench import __main__ as command
from bench import cells, package
from bench.cells import Cell, Model, make_work
from bench.measure import Mismatch, measure
from bench.peers import ort, pytorch
from models import seeded_model
from oracle import CPU_KERNELS, assert_close

MODELS = [Model("grouped", 2, 4, 32, 48), Model("kda", 3, 3, 32, 32, kda=True)]
JUDGES = [ort.linear_attention_peer(), ort.gated_delta_net_peer(), pytorch.transformers_peer()]


@pytest.mark.parametrize("judge", JUDGES, ids=lambda peer: peer.name)
@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
@pytest.mark.parametrize("kernel", CPU_KERNELS)
def test_drop_in_functions_agree_with(judge, model, kernel):
    work = make_work(Cell(model, (70, 70, 1, 1, 5)))
    job = judge.job(work, threads=1)
    job.steps[0]()
    o, state = (gdnkit.chunk_kda if model.kda else gdnkit.chunk_gated_delta_rule)(
        *(x[None] for x in work.tokens),
        initial_state=work.state,
        cu_seqlens=work.cu_seqlens(),
        output_final_state=True,
        kernel=kernel,
    )
    assert_close(o[0], job.results()[0])
    assert_close(state, job.results()[1])


def test_a_peer_with_other_results_is_not_timed():
    ours = pytorch.gdnkit_peer("cpu")
    forgetful = ours._replace(
        name="forgetful",
        prepare=lambda work, threads: ours.prepare(work._replace(state=0 * work.state), threads),
    )
    with pytest.raises(Mismatch, match="o of forgetful"):
        measure(Cell(MODELS[0], (3,)), [ours, forgetful], rounds=1)


def test_the_benchmark_writes_its_tables_and_plot(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    monkeypatch.setattr(package, "seeded_model", lambda quick: seeded_model("qwen3_5"))
    monkeypatch.setattr(cells, "_last_level_cache", lambda: 1 << 20)
    monkeypatch.setattr(timeit, "repeat", lambda call, **counts: [timeit.timeit(call, number=1)])
    chosen = "next (1x1|3x1..20) .* threads=1|overhead|whole-model"
    monkeypatch.setattr(sys, "argv", ["", "--quick", "--filter", chosen, "--output", str(tmp_path)])
    command.main()
    text = (tmp_path / "benchmarks.md").read_text()
    assert text.count("| qwen3-next |") == 3 and "| 1x1 | cold |" in text
    assert "Plan.run" in text and text.count("| with accelerate |") == 2
    assert "ORT LinearAttention" in (tmp_path / "benchmarks.svg").read_text()
