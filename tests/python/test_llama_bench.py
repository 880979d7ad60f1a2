"""The llama.cpp benchmark, on shell scripts in place of its programs."""

import json

import pytest

from bench import llama

PROGRAM = """#!/bin/sh
echo "${LD_PRELOAD:+gdnkit}" >> runs
speed=100
if [ "$LD_PRELOAD" ]; then
  speed=125
  [ "$GDNKIT_GGML_STATS" ] && echo "gdnkit: fused ${FUSED:-18} layers" >&2
fi
printf '\\n{"avg_ts": %s, "speed_tg": %s}\\n' $speed $((speed * 4))
exit ${STATUS:-0}
"""
WRITER = '#!/bin/sh\necho "$1" >> written; : > "$2"'


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"llama-bench": PROGRAM, "llama-batched-bench": PROGRAM, "writer": WRITER, "lib.so": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    paths = "--bin . --preload lib.so --writer writer --output out "
    return lambda options: llama.main((paths + options).split())


def test_it_reports_the_whole_model_and_the_layers(bench, tmp_path, capsys):
    bench("--rounds 1")
    printed = capsys.readouterr().out
    assert "| 0.8b | prompt of 512 | 100.0 | 125.0 | 1.25x |" in printed
    assert "| 0.8b | generation, 8 sequences | 20.00 | 16.00 | 1.25x |" in printed
    assert (tmp_path / "out/llama.md").read_text() == printed
    rows = json.loads((tmp_path / "out/llama.json").read_text())["rows"]
    assert [row["gdnkit"] for row in rows] == [[125], [125], [500]] * 2

    bench("--rounds 1 --workloads prompt")
    assert (tmp_path / "written").read_text().split() == ["0.8b", "0.8b-layers"]


def test_the_sides_take_turns_to_go_first(bench, tmp_path):
    bench("--models tiny --workloads prompt --rounds 2")
    assert (tmp_path / "runs").read_text().splitlines() == ["", "gdnkit", "gdnkit", ""]


def test_the_speedup_is_the_median_of_the_pairs():
    row = llama.Row("4b", "generation", False, [], stock=[10, 20, 40], gdnkit=[30, 20, 44])
    assert llama.table_line(row).endswith("| 20.0 | 30.0 | 1.10x | 1.05 to 2.05 | 1.00 to 3.00 |")


@pytest.mark.parametrize(
    ("name", "value", "message"), [("FUSED", "0", "fused no layers"), ("STATUS", "3", "with 3")]
)
def test_a_bad_run_gives_no_figures(bench, tmp_path, monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(llama.Failure, match=message):
        bench("--models tiny")
    assert not (tmp_path / "out/llama.json").exists()
