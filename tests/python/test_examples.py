"""The Python examples, and the code in the manual."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from safetensors import safe_open

from models import prompt, seeded_model
from oracle import error

ROOT = Path(__file__).parents[2]
COMMAND = Path(os.environ.get("GDNKIT_COMMAND", ROOT / "build/bin/gdnkit"))


@pytest.fixture
def record(tmp_path, monkeypatch):
    def run(*arguments):
        case = tmp_path / "layer.safetensors"
        argv = ["record_layer.py", ROOT / "LICENSE", "-o", case, "--tokens", 150, *arguments]
        monkeypatch.setattr(sys, "argv", list(map(str, argv)))
        runpy.run_path(str(ROOT / "examples/record_layer.py"), run_name="__main__")
        return case

    return run


@pytest.mark.skipif(not COMMAND.exists(), reason="needs `make build`")
def test_the_command_reproduces_a_recorded_layer_on_a_tuned_kernel(record, tmp_path):
    case, out = record("--seeded"), tmp_path / "out.safetensors"
    subprocess.run([COMMAND, "run", case, "-o", out], check=True)
    with safe_open(case, "pt") as recorded, safe_open(out, "pt") as computed:
        assert "seeded" in recorded.metadata()["about"]
        assert computed.metadata()["kernel"].endswith("-chunked")
        for name in "o", "final_state":
            assert error(computed.get_tensor(name), recorded.get_tensor(f"expect.{name}")) < 1e-5
    subprocess.run([COMMAND, "check", case], check=True)


def test_recording_from_a_folder(record, tmp_path, capsys):
    folder = tmp_path / "model"
    seeded_model("qwen3_5", vocab_size=384).save_pretrained(folder)
    transformers.ByT5Tokenizer().save_pretrained(folder)
    with safe_open(record("--model", folder), "pt") as case:
        assert case.get_tensor("expect.o").shape == (150, 4, 24)
    with pytest.raises(SystemExit):
        record("--model", folder, "--layer", 2)
    assert "no Qwen3.5 linear-attention layer 2" in capsys.readouterr().err


def test_recording_says_when_the_default_model_cannot_be_had(record, monkeypatch, capsys):
    def refuse(name, **options):
        raise OSError(name)

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", refuse)
    assert record("--tokens", 3).exists()
    assert "could not be downloaded" in capsys.readouterr().out


@pytest.mark.filterwarnings("error:gdnkit")
def test_fine_tuning_lowers_the_loss(tmp_path, monkeypatch, capsys):
    seeded_model("qwen3_5", vocab_size=384).save_pretrained(tmp_path)
    transformers.ByT5Tokenizer().save_pretrained(tmp_path)
    (tmp_path / "text").write_bytes(b"One sample.\r\n\r\nAnother one.\r\n")
    argv = ["finetune.py", tmp_path / "text", "-o", tmp_path / "adapter", "--model", tmp_path]
    monkeypatch.setattr(sys, "argv", [*map(str, argv), "--steps", "8", "--rate", "0.01"])
    runpy.run_path(str(ROOT / "examples/finetune.py"), run_name="__main__")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert len(losses) == 8 and losses[-1] < 0.8 * losses[0]
    assert (tmp_path / "adapter/adapter_model.safetensors").exists()


@pytest.mark.filterwarnings("error:gdnkit")
def test_the_manual_runs():
    names = {"model": seeded_model("qwen3_5"), "tokens": prompt(1, 5)}
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("transformers", "python"))
    for block in re.findall(r"```python\n(.*?)```", manual, re.S):
        exec(block, names)
    assert names["reply"].shape == (1, 13) and names["o"].shape == (100, 32, 128)
