"""A switched model trains as the unswitched one does."""

import copy

import peft
import pytest
import torch
import transformers

import gdnkit
from models import FAMILIES, PACKING_FAMILIES, first_layer, new_cache, prompt, seeded_model
from oracle import assert_close, compiled, error

pytestmark = pytest.mark.filterwarnings("error:gdnkit")


def pair_of(model):
    ours = copy.deepcopy(model.train())
    gdnkit.accelerate(ours)
    return ours, model


def assert_same_gradients(ours, theirs):
    pairs = zip(ours.named_parameters(), theirs.parameters(), strict=True)
    errors = {name: error(a.grad, b.grad) for (name, a), b in pairs if b.grad is not None}
    assert errors and 0 < max(errors.values()) < 1e-4, errors


@pytest.mark.parametrize("family", FAMILIES)
def test_every_parameters_gradient(family):
    pair, tokens = pair_of(seeded_model(family)), prompt(2, 21)
    tokens[1, :4] = 0
    for model in pair:
        model(tokens, attention_mask=tokens != 0, labels=tokens).loss.backward()
    assert_same_gradients(*pair)


@pytest.mark.parametrize("family", PACKING_FAMILIES)
def test_packed_samples_against_separate_ones(family):
    (ours, theirs), samples = pair_of(seeded_model(family)), [prompt(1, n) for n in (7, 2, 15)]
    collator = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    batch = collator([{"input_ids": sample[0].tolist()} for sample in samples])
    ours(**batch, num_items_in_batch=1).loss.backward()
    for sample in samples:
        theirs(sample, labels=sample, num_items_in_batch=1).loss.backward()
    assert_same_gradients(ours, theirs)


@pytest.mark.parametrize(("family", "lora"), [("qwen3_5", False), ("kimi_linear", True)])
def test_thirty_steps_follow_the_unswitched_losses(family, lora):
    model, tokens = seeded_model(family), prompt(1, 16)
    if lora:
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))

    def losses(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.08 if lora else 0.002)
        for _ in range(30):
            optimizer.zero_grad()
            loss = model(tokens, labels=tokens).loss
            loss.backward()
            optimizer.step()
            yield loss.item()

    ours, theirs = (list(losses(each)) for each in pair_of(model))
    assert ours == pytest.approx(theirs, rel=1e-3) and ours[-1] < 0.7 * ours[0]


@pytest.mark.parametrize("reentrant", [True, False])
def test_gradient_checkpointing(reentrant):
    pair, tokens = pair_of(seeded_model("qwen3_next")), prompt(1, 9)
    pair[0].gradient_checkpointing_enable({"use_reentrant": reentrant})
    for model in pair:
        model(tokens, labels=tokens).loss.backward()
    assert_same_gradients(*pair)


def exported(layer):
    return torch.export.export(layer, (torch.zeros(2, 9, 48),)).module()


@pytest.mark.parametrize("trace", [compiled, exported])
def test_a_traced_layer(trace):
    (ours, theirs), x = pair_of(first_layer(seeded_model("qwen3_5"))), torch.randn(2, 9, 48)
    for layer in trace(ours), theirs:
        layer(x).square().sum().backward()
    assert_same_gradients(ours, theirs)


def test_under_autocast_it_is_as_close_as_the_original_code():
    (ours, theirs), x = pair_of(first_layer(seeded_model("kimi_linear"))), torch.randn(2, 30, 48)
    weight = torch.randn(2, 30, 48)

    def gradient(layer, enabled):
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            y = layer(x)
        return torch.autograd.grad((y * weight).sum(), layer.conv1d.weight)[0]

    exact = gradient(theirs, False)
    assert error(gradient(ours, True), exact) < 1.1 * error(gradient(theirs, True), exact)


@pytest.mark.parametrize("length", [1, 4])
def test_the_gradient_of_a_cached_state(length):
    model = seeded_model("qwen3_5").requires_grad_(False)
    ours, theirs = pair_of(first_layer(model))
    x, start = torch.randn(1, 3 + length, 48), torch.randn(1, 4, 16, 24, requires_grad=True)

    def gradient(layer):
        cache = new_cache(model)
        theirs(x[:, :3], cache)
        cache.layers[0].recurrent_states[0] = start.clone()
        loss = layer(x[:, 3:], cache).sum() + cache.layers[0].recurrent_states[0].square().sum()
        return torch.autograd.grad(loss, start)[0]

    found = gradient(ours)
    with torch.autograd.graph.allow_mutation_on_saved_tensors():
        assert_close(found, gradient(theirs), 1e-4)
