"""The GPU benchmark, rehearsed on the emulator with the peer in Triton's interpreter."""

import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from bench.compare import Mismatch
from bench.gpu import __main__ as command
from bench.gpu import ours
from bench.gpu.cases import CASES, TINY_CASES
from bench.gpu.device import opened, why_unavailable
from bench.gpu.measure import measure

pytestmark = pytest.mark.skipif(bool(why_unavailable("emulator")), reason="needs the emulator")

OURS = ours.on("cuda")
BY_WORKLOAD = {case.workload: case for case in TINY_CASES}


@pytest.fixture
def device():
    with opened("emulator") as device:
        yield device


def test_the_speed_step_prints_a_line_for_each_measurement_and_nothing_else(tmp_path):
    script = Path(__file__).parents[2] / "scripts/gpu-check-python"
    printed = subprocess.check_output([script, "emulator", tmp_path, tmp_path, "speed"], text=True)
    copy, *records = map(json.loads, printed.splitlines())
    assert copy["implementation"] == "copy" and "memory_gb_s" in copy
    assert [(r["implementation"], r["workload"], r["batch"], r["tokens"]) for r in records] == [
        (name, case.workload, case.batch, case.tokens)
        for name in ("gdnkit-python", "flash-linear-attention")
        for case in TINY_CASES
    ]
    assert all({"key_heads", "value_heads", "precision", "us_per_call"} < set(r) for r in records)


@pytest.mark.parametrize(
    ("workload", "forgotten"), [("prefill-fast", "state"), ("layer-decode", "history")]
)
def test_a_call_that_forgets_an_input_is_not_timed(device, workload, forgotten):
    def prepare(case, x, turns):
        return OURS.prepare(case, x | {forgotten: torch.zeros_like(x[forgotten])}, turns)

    with pytest.raises(Mismatch, match="o is off"):
        measure(device, BY_WORKLOAD[workload], OURS._replace(prepare=prepare))


def test_a_commit_of_every_draft_is_not_timed(device):
    def prepare(case, x, turns):
        return OURS.prepare(case._replace(workload="decode"), x, turns)

    with pytest.raises(Mismatch, match="state is off"):
        measure(device, BY_WORKLOAD["verify-chain"], OURS._replace(prepare=prepare))


def test_work_that_escapes_the_graph_is_not_timed(device):
    def prepare(case, x, turns):
        results = OURS.prepare(case, x, turns)(0)
        return lambda turn: results

    with pytest.raises(Mismatch, match="o is off"):
        measure(device, BY_WORKLOAD["decode"], OURS._replace(prepare=prepare))


@pytest.mark.parametrize("gpu_survives", [True, False])
def test_a_failure_costs_no_other_measurement(device, monkeypatch, gpu_survives):
    started, output = [], io.StringIO()
    monkeypatch.setattr(subprocess, "run", lambda words, stdout: started.append(words))
    if not gpu_survives:
        monkeypatch.setattr(command, "is_usable", lambda device: False)
    runs = [lambda: {"n": 0}, lambda: {"n": 1}, lambda: 1 / 0, lambda: {"n": 3}]
    assert not command.run_tasks(device, [command.Task("task", run) for run in runs], 1, output)
    measured = [json.loads(line)["n"] for line in output.getvalue().splitlines()]
    rest = [sys.executable, "-m", "bench.gpu", "emulator", "--first=3"]
    assert (measured, started) == (([1, 3], []) if gpu_survives else ([1], [rest]))


def test_a_decode_finds_no_state_in_the_cache():
    cache_bytes = 50 << 20
    for case in CASES:
        state_bytes = case.batch * case.value_heads * 128 * 128 * 4
        assert case.is_prefill or (case.turns(cache_bytes) - 1) * state_bytes > 2 * cache_bytes
