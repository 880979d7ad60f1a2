"""Other ways into a model: `python -m gdnkit`, the `kernels` package, and the drop-in functions."""

import copy
import importlib.util
import multiprocessing.spawn
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
import torch
import transformers

import gdnkit
from gdnkit import __main__ as launcher
from gdnkit._transformers.forward import switch_of
from models import FAMILIES, LAYOUTS, first_layer, needs_transformers, prompt, seeded_model
from oracle import assert_close, compiled, error

pytestmark = [pytest.mark.usefixtures("no_grad"), pytest.mark.filterwarnings("error:gdnkit")]

PROGRAM = """
import sys
import torch
import transformers

def main():
    model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
    torch.save(model(torch.arange(9)[None], cu_seq_lens_q=[0, 4, 9]).logits, sys.argv[3])
    return 3

if __name__ == "__main__":
    sys.exit(main())
"""


@pytest.fixture
def launch(monkeypatch):
    """Runs the command in this process, and returns its exit status."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
    monkeypatch.setattr(torch.nn.modules.module, "_global_module_registration_hooks", Hooks())
    spawn = multiprocessing.spawn
    monkeypatch.setattr(spawn, "get_preparation_data", spawn.get_preparation_data)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gdnkit", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            sys.exit(launcher.main())
        return ended.value.code

    return run


class Hooks(dict):
    """PyTorch keeps a weak reference, which a plain dict does not allow."""


@pytest.mark.parametrize(
    "program", [["--", "its_program.py"], ["-m", "its_program"], ["its-command"]]
)
def test_a_program_runs_on_the_fused_layer(launch, program, tmp_path, monkeypatch, capsys):
    seeded_model("qwen3_5").save_pretrained(tmp_path / "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    with gdnkit.accelerate(model, precision="reproducible"):
        expected = model(torch.arange(9)[None], cu_seq_lens_q=[0, 4, 9]).logits
    (tmp_path / "its_program.py").write_text(PROGRAM)
    (tmp_path / "its-1.dist-info").mkdir()
    (tmp_path / "its-1.dist-info/entry_points.txt").write_text(
        "[console_scripts]\nits-command = its_program:main\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert launch("--precision", "reproducible", *program, "model", "--kernel", "logits") == 3
    assert torch.equal(torch.load("logits"), expected)
    assert capsys.readouterr().err.count("gdnkit: switched Qwen3_5GatedDeltaNet") == 1


def test_a_spawned_worker_is_switched_too(launch, tmp_path):
    (tmp_path / "empty.py").touch()
    sys.path.append(str(tmp_path))
    assert launch("--precision", "reproducible", "-m", "empty") is None
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        assert worker.submit(precision_of_a_new_layer).result() == "reproducible"


def precision_of_a_new_layer():
    switch = switch_of(first_layer(seeded_model("qwen3_5")))
    return switch and switch.plan.precision


def test_a_layer_that_cannot_be_switched_is_left_with_one_line(launch, tmp_path, capsys):
    (tmp_path / "empty.py").touch()
    assert launch(tmp_path / "empty.py") is None
    assert "forward" not in vars(first_layer(seeded_model("qwen3_5", hidden_act="gelu")))
    assert capsys.readouterr().err.count("gdnkit: left Qwen3_5GatedDeltaNet as it is") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "PROGRAM"), (["absent.py"], "absent.py"), (["--kernel", "tomato", __file__], "tomato")],
)
def test_a_bad_command_line(launch, arguments, message, capsys):
    assert launch(*arguments) == 2 and message in capsys.readouterr().err.splitlines()[-1]


def test_a_script_starts_as_under_python_itself(tmp_path):
    (tmp_path / "beside.py").write_text("import sys; print('transformers' in sys.modules)")
    (tmp_path / "script.py").write_text("import beside, sys; sys.exit(sys.argv[1])")
    command = [sys.executable, "-m", "gdnkit", tmp_path / "script.py", "--help"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (1, "False\n", "--help\n")


needs_kernels = needs_transformers((5, 27))  # earlier ones want other releases of that package


def kernelized(model, mapping):
    kernels = importlib.import_module("kernels")
    with kernels.use_kernel_mapping(mapping, inherit_mapping=False):
        return kernels.kernelize(model, mode=kernels.Mode.INFERENCE | kernels.Mode.TORCH_COMPILE)


@needs_kernels
@pytest.mark.parametrize("family", FAMILIES)
def test_the_kernels_mapping(family):
    layer, x = first_layer(seeded_model(family)), torch.randn(2, 5, 48)
    original = layer(x)
    with gdnkit.accelerate(layer, kernel="reference"):
        fused = layer(x)
    assert torch.equal(kernelized(layer, gdnkit.kernel_mapping(kernel="reference"))(x), fused)
    assert torch.equal(kernelized(layer, {})(x), original) and not torch.equal(fused, original)


@needs_kernels
def test_a_model_that_is_loaded_under_the_mapping(tmp_path):
    model, kernels = seeded_model("qwen3_5"), importlib.import_module("kernels")
    model.save_pretrained(tmp_path)
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(prompt(1, 9), **options).logits
    with kernels.use_kernel_mapping(gdnkit.kernel_mapping()):
        model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    layer, x = first_layer(model), torch.randn(1, 5, 48)
    assert torch.equal(compiled(layer, "eager")(x), copy.deepcopy(layer)(x))
    assert layer.forward.__module__.startswith("gdnkit")
    found = model.generate(prompt(1, 9), **options).logits
    assert_close(torch.stack(found), torch.stack(expected), 2e-5)


@needs_kernels
def test_the_mapping_leaves_a_subclass_and_packed_samples_alone():
    layer, x = first_layer(seeded_model("qwen3_5")), torch.randn(1, 5, 48)
    with pytest.raises(UserWarning, match="packed"):
        kernelized(layer, gdnkit.kernel_mapping())(x, cu_seq_lens_q=torch.tensor([0, 5]))
    kernelized(layer, {})
    expected, layer.__class__ = layer(x), type("Mine", (type(layer),), {})
    with pytest.warns(UserWarning, match="does not know Mine"):
        assert torch.equal(kernelized(layer, gdnkit.kernel_mapping())(x), expected)


class Published:
    """A repository of the Hub, whose kernel must not run."""

    def __init__(self, name):
        self._repo_id = name

    def load(self):
        class Norm(torch.nn.Module):
            can_torch_compile = True

            def forward(self, x, gate):
                raise NotImplementedError

        return Norm


@needs_kernels
def test_only_the_kernels_that_transformers_chooses_itself_are_bypassed():
    layer, x = first_layer(seeded_model("qwen3_5")), torch.randn(1, 5, 48)
    gdnkit.accelerate(layer)
    fused = layer(x)
    kernelized(layer, {"RMSNormGated": {"cpu": Published("kernels-community/fla")}})
    assert torch.equal(layer(x), fused)
    kernelized(layer, {"RMSNormGated": {"cpu": Published("someone/norm")}})
    with pytest.warns(UserWarning, match="norm has been"), pytest.raises(NotImplementedError):
        layer(x)
    kernelized(layer, {})._kernel_funcs["causal_conv1d_fn"].forward = Published("").load()().forward
    with pytest.raises(UserWarning, match="causal_conv1d_fn .* unknown kernel"):
        layer(x)


@needs_kernels
def test_accelerate_takes_precedence_over_the_mapping():
    layer, x = first_layer(seeded_model("kimi_linear")), torch.randn(1, 70, 48)
    with gdnkit.accelerate(layer):
        fused = layer(x)
    mapped = kernelized(layer, gdnkit.kernel_mapping(kernel="reference"))(x)
    with gdnkit.accelerate(layer):
        assert torch.equal(layer(x), fused) and not torch.equal(fused, mapped)


@pytest.mark.parametrize("family", LAYOUTS)
def test_the_drop_ins_take_what_transformers_passes_along(family, monkeypatch):
    model, tokens = seeded_model(family), prompt(2, 9)

    def results():
        options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
        generated = model.generate(tokens, **options).logits
        extras = {"output_hidden_states": True, "num_items_in_batch": 16, "labels": tokens}
        return torch.cat([model(tokens, **extras).logits, torch.stack(generated, dim=1)], dim=1)

    expected, home = results(), vars(sys.modules[type(first_layer(model)).__module__])
    for name, function in {
        "torch_chunk_gated_delta_rule": gdnkit.chunk_gated_delta_rule,
        "torch_recurrent_gated_delta_rule": gdnkit.fused_recurrent_gated_delta_rule,
        "chunk_kimi_delta_attention": gdnkit.chunk_kda,
        "recurrent_kimi_delta_attention": gdnkit.fused_recurrent_kda,
    }.items():
        monkeypatch.setitem(home, name, function)
    assert 0 < error(results(), expected) < 2e-5
