"""Whole models with and without `accelerate`."""

import copy
import logging
import os
import pickle
import re
from pathlib import Path

import pytest
import torch
import transformers

import gdnkit
from gdnkit._transformers import families
from models import FAMILIES, LAYOUTS, first_layer, needs_transformers, prompt, seeded_model
from oracle import assert_close, error

# A silent fallback would compare the original code with itself.
pytestmark = pytest.mark.filterwarnings("error:gdnkit")


@pytest.fixture(params=LAYOUTS)
def family(request):
    return request.param


@pytest.fixture
def pair(family, no_grad):
    theirs = seeded_model(family)
    ours = copy.deepcopy(theirs)
    gdnkit.accelerate(ours)
    return ours, theirs


def generate(model, tokens, **options):
    options = {"max_new_tokens": 6, "do_sample": False} | options
    return model.generate(tokens, output_logits=True, return_dict_in_generate=True, **options)


def assert_same_generation(ours, theirs):
    assert torch.equal(ours.sequences, theirs.sequences)
    assert_close(torch.stack(ours.logits), torch.stack(theirs.logits), 1e-4)


def test_every_such_layer_of_the_installed_release_is_covered():
    found = set()
    for path in Path(transformers.__file__).parent.glob("models/*/modeling_*.py"):
        for definition in path.read_text().split("\nclass ")[1:]:
            name, body = re.match(r"(\w+).*((?:\n(?: .*|\).*)?)*)", definition).groups()
            if re.search(r"(delta_rule|delta_attention|_kda)\w*\(", body):
                found.add((path.parent.name, name))
    assert len(found) >= 7 and found <= families.FAMILIES.keys()
    assert {folder for folder, _ in families.FAMILIES} == FAMILIES.keys()


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_and_tokens(pair):
    ours, theirs = (model(prompt(2, 75), use_cache=False).logits for model in pair)
    assert_close(ours, theirs, 2e-5)
    assert not torch.equal(ours, theirs)
    assert_same_generation(*(generate(model, prompt(2, 5)) for model in pair))


@pytest.mark.parametrize(
    "options",
    [{}, {"num_beams": 3}, {"use_cache": False}, {"cache_implementation": "static"}],
    ids=["greedy", "beams", "no-cache", "static-cache"],
)
def test_generate_with_left_padding(pair, options):
    tokens = prompt(3, 9)
    tokens[1, :4] = tokens[2, :8] = 0
    mask = (tokens != 0).long()
    assert_same_generation(*(generate(m, tokens, attention_mask=mask, **options) for m in pair))


def test_a_padded_prompt_generates_what_it_does_alone(pair):
    tokens = prompt(1, 9)
    mask = (torch.arange(9) >= 4).long()[None]
    padded, alone = generate(pair[0], tokens, attention_mask=mask), generate(pair[0], tokens[:, 4:])
    assert_close(torch.stack(padded.logits), torch.stack(alone.logits), 1e-4)


@pytest.mark.parametrize(("first", "second"), [(0, 0), (0, 1), (1, 0)])
def test_a_conversation_continues_from_a_cache_of_either_code(pair, first, second):
    turn = generate(pair[first], prompt(1, 7))
    tokens = torch.cat([turn.sequences, prompt(1, 5)], dim=1)
    continued = generate(pair[second], tokens, past_key_values=turn.past_key_values)
    assert_same_generation(continued, generate(pair[1], tokens))


@needs_transformers((5, 25))
def test_speculative_decoding(pair):
    tokens = prompt(1, 5).repeat(1, 3)[:, :-1]
    drafted = generate(pair[0], tokens, prompt_lookup_num_tokens=3, max_new_tokens=12)
    assert_same_generation(drafted, generate(pair[1], tokens, max_new_tokens=12))


@pytest.mark.parametrize("family", ["qwen3_5"])
def test_generate_in_training_mode_is_fused(pair):
    ours, theirs = (generate(model.train(), prompt(1, 9)) for model in pair)
    assert_same_generation(ours, theirs)
    assert not torch.equal(ours.logits[0], theirs.logits[0])


def test_bfloat16_is_about_as_close_as_the_original_code(pair):
    x = torch.randn(2, 30, 48).bfloat16()
    ours, theirs = (first_layer(model.bfloat16()) for model in pair)
    exact = copy.deepcopy(theirs).float()(x.float())
    assert ours(x).dtype == torch.bfloat16
    assert error(ours(x), exact) < 1.1 * error(theirs(x), exact)


@pytest.mark.usefixtures("no_grad")
def test_it_reports_touches_one_model_and_can_be_undone(caplog):
    model, bystander, tokens = seeded_model("qwen3_5"), seeded_model("qwen3_5"), prompt(1, 20)
    before, names = model(tokens).logits, list(model.state_dict())
    earlier = gdnkit.accelerate(model, precision="reproducible")
    with caplog.at_level(logging.INFO, "gdnkit"), gdnkit.accelerate(model) as switched:
        assert earlier.layers == ()
        earlier.undo()
        assert switched.layers == ("model.layers.0.linear_attn", "model.layers.2.linear_attn")
        assert "2 Qwen3_5GatedDeltaNet" in str(switched) and str(switched) in caplog.text
        assert not torch.equal(model(tokens).logits, before)
        assert torch.equal(bystander(tokens).logits, before)
        assert list(model.state_dict()) == names
    assert switched.layers == () and "no layers" in str(switched)
    assert torch.equal(model(tokens).logits, before)


@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_a_copy_uses_its_own_weights(clone):
    layer, x = first_layer(seeded_model("olmo_hybrid")), torch.randn(1, 5, 48)
    gdnkit.accelerate(layer)
    twin = clone(layer)
    twin.o_norm.weight *= 2
    assert_close(twin(x), 2 * layer(x))


@pytest.mark.usefixtures("no_grad")
def test_undo_reaches_a_forward_that_was_wrapped_since():
    layer, x = first_layer(seeded_model("qwen3_5")), torch.randn(1, 5, 48)
    before = layer(x)
    with gdnkit.accelerate(layer):
        fused = layer.forward
        layer.forward = lambda x: fused(x)
        assert not torch.equal(layer(x), before)
    assert torch.equal(layer(x), before)


def test_models_that_cannot_be_switched(monkeypatch):
    with pytest.raises(TypeError, match="model: found str"):
        gdnkit.accelerate("Qwen/Qwen3.5-0.8B")
    with pytest.raises(ValueError, match="no linear-attention layer in Linear"):
        gdnkit.accelerate(torch.nn.Linear(2, 2))
    model = seeded_model("qwen3_5")
    model.model.layers[2].linear_attn.activation = "gelu"
    with pytest.raises(ValueError, match="hidden_act 'gelu'"):
        gdnkit.accelerate(model)
    assert "forward" not in vars(first_layer(model))
    monkeypatch.setattr("gdnkit._transformers.release.transformers.__version__", "5.16.1")
    with pytest.raises(ValueError, match="transformers: found 5.16.1, expected 5.17"):
        gdnkit.accelerate(model)
    with pytest.raises(ValueError, match="transformers: found 5.16.1, expected 5.17"):
        gdnkit.kernel_mapping()


@pytest.mark.usefixtures("no_grad")
def test_a_loaded_checkpoint(tmp_path):
    """Set GDNKIT_TEST_MODEL to a name such as Qwen/Qwen3.5-0.8B to try trained weights."""
    seeded_model("qwen3_5").save_pretrained(tmp_path)
    name = os.environ.get("GDNKIT_TEST_MODEL", tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected = generate(model, prompt(1, 40))
    gdnkit.accelerate(model)
    fused = generate(model, prompt(1, 40))
    assert_same_generation(fused, expected)
    assert not torch.equal(fused.logits[0], expected.logits[0])
    # A change of mode makes transformers choose its kernels again.
    assert torch.equal(generate(model.train(), prompt(1, 40)).logits[0], fused.logits[0])
