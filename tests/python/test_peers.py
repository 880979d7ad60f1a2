"""ONNX Runtime and transformers as outside judges, and the benchmark that drives them."""

import sys
import timeit
from types import SimpleNamespace

import pytest
import torch

import gdnkit
from bench import __main__ as command
from bench import cells, package, report
from bench.cells import Cell, Model, make_work
from bench.compare import Mismatch
from bench.measure import errors, measure
from bench.peers import ort, pytorch, vllm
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
    assert "Plan.run" in text and "| float32 | with accelerate |" in text
    assert "| bfloat16 | with accelerate, fast |" in text and "logits" in text
    assert "ORT LinearAttention" in (tmp_path / "benchmarks.svg").read_text()


@pytest.mark.parametrize("flags", [[], ["--quick"], ["--filter", "next"], ["--output", "docs"]])
def test_only_a_full_run_refreshes_the_plot_in_docs(flags, tmp_path, monkeypatch):
    def made_up(cell, peers, rounds):
        return {"gdnkit": 1e-6 * cell.token_heads, "ggml": 3e-6 * cell.token_heads}

    docs = tmp_path / "docs"
    docs.mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "DOCS", docs)
    monkeypatch.setattr(command, "measure", made_up)
    for part in "measure_errors", "measure_model", "measure_training":
        monkeypatch.setattr(command, part, lambda *arguments: "")
    monkeypatch.setattr(package, "call_overhead", dict)
    monkeypatch.setattr(sys, "argv", ["", *flags])
    command.main()
    written = sorted(path.name for path in docs.iterdir())
    if "--output" in flags:
        assert written == ["benchmarks.md", "benchmarks.svg"]
    else:
        assert written == ([] if flags else ["benchmarks.svg"])
        summary = (tmp_path / "build/benchmarks.md").read_text().split("\n## ")[1]
        assert "| decode, cold | fp32 | 1 | **1** | 3 | 3.00 |" in summary


def test_the_summary_names_cells_of_the_grid():
    assert set(report.SUMMARY) <= set(map(str, cells.grid(quick=False)))
    assert report.summary_table({Cell(MODELS[0], (3,)): {"gdnkit": 1, "ggml": 2}}) == ""


def stand_in_for_vllm(calls):
    """gdnkit behind the arguments of vLLM's two kernels, which take a minute to build."""

    def run(name, q, k, v, g, beta, state, bounds):
        calls.append((name, bounds.tolist()))
        o, final = gdnkit.chunk_gated_delta_rule(
            q, k, v, g, beta, initial_state=state, cu_seqlens=bounds, output_final_state=True
        )
        state.copy_(final)
        return o

    def prefill(q, k, v, g, beta, state, output_final_state, bounds, *options):
        return run("prefill", q, k, v, g, beta, state, bounds), state

    def decode(a_log, dt_bias, q, k, v, a, b, state, slots, bounds, *options):
        g = -a_log.exp() * torch.nn.functional.softplus(a.float() + dt_bias)
        return run("decode", q, k, v, g[None], b.sigmoid()[None], state, bounds)

    return vllm.peer_of(SimpleNamespace(prefill=prefill, decode=decode, version=lambda: "0"))


def test_a_bf16_cell_takes_the_peers_that_have_bf16():
    calls = []
    peers = [*command.find_peers(None, None), stand_in_for_vllm(calls)]
    cell = Cell(Model("small", 1, 2, 64, 64), (9, 5, 1, 1), dtype=torch.bfloat16)
    cell = cell._replace(threads=torch.get_num_threads())
    names = ["gdnkit", "gdnkit fast", "transformers", "vLLM"]
    assert list(measure(cell, peers, rounds=1)) == names
    assert calls[:2] == [("prefill", [0, 9, 14]), ("decode", [0, 1, 2])]
    found = errors(cell, peers)
    assert list(found) == names and all(1e-3 < o < 2e-2 for o, _ in found.values())
    assert 0 < found["gdnkit"][1] < 1e-5
    assert not peers[-1].takes(cell._replace(model=cell.model._replace(kda=True)))
    assert not peers[-1].takes(cell._replace(dtype=torch.float32))


def test_the_lead_is_that_of_fast_over_other_projects():
    assert report.lead({"gdnkit": 2, "gdnkit fast": 1, "vLLM": 3, "transformers": 9}) == 3
    assert report.lead({"gdnkit": 2, "ggml": 3}) == 1.5


def test_logits_are_measured_alone_and_without_vllm(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    monkeypatch.setattr(package, "seeded_model", lambda quick: seeded_model("qwen3_5"))
    folders = ["--vllm", str(tmp_path), "--output", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["", "--filter", "logits", *folders])
    command.main()
    text, progress = capsys.readouterr()
    assert progress.count("without vLLM") == 1 and "tokens/s" not in text
    assert text.count("| transformers in fp32 |") == 3
    assert "| with accelerate, fast | with accelerate |" in text
