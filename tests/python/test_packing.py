"""Samples that share a row give what each gives alone."""

import pytest
import torch
import transformers

import gdnkit
from gdnkit._transformers.attention import keep_apart
from models import PACKING_FAMILIES, RELEASE, first_layer, new_cache, prompt, seeded_model
from oracle import assert_close

pytestmark = [pytest.mark.usefixtures("no_grad"), pytest.mark.filterwarnings("error:gdnkit")]


@pytest.mark.parametrize("family", PACKING_FAMILIES)
def test_a_batch_of_the_collator(family):
    model, samples = seeded_model(family), [prompt(1, length) for length in (7, 1, 30, 2)]
    alone = torch.cat([model(sample).logits for sample in samples], dim=1)
    collator = transformers.DataCollatorWithFlattening(
        return_flash_attn_kwargs=True, return_seq_idx=True
    )
    batch = collator([{"input_ids": sample[0].tolist()} for sample in samples])
    tokens = batch["input_ids"]
    with gdnkit.accelerate(model):
        assert_close(model(**batch, attention_mask=tokens >= 0).logits, alone, 2e-5)
        for name in "cu_seq_lens_q", "seq_idx":
            assert_close(model(tokens, **{name: batch[name]}).logits, alone, 2e-5)
    assert not any(module._forward_pre_hooks for module in model.modules())


def test_what_would_let_attention_mix_the_samples_is_refused():
    model, tokens = seeded_model("qwen3_5"), prompt(1, 5)
    gdnkit.accelerate(model)
    for name, value in {
        "past_key_values": new_cache(model),
        "attention_mask": torch.tensor([[0, 1, 1, 1, 1]]),
        "position_ids": torch.arange(5)[None],
    }.items():
        with pytest.raises(ValueError, match="^" + name.replace("past_key_values", "cache")):
            model(tokens, cu_seq_lens_q=[0, 2, 5], **{name: value})


def test_per_layer_embeddings_never_mix_the_samples():
    embeddings = {"ple_layer_ids": [1], "ngram_vocab_size_base": 97, "split_ngram_parts": 1}
    model = seeded_model("qwen4_exp", eos_token_id=95, **embeddings)
    gdnkit.accelerate(model)
    with pytest.raises(ValueError, match="packed"):  # from 5.26, transformers' own convolution does
        model(prompt(1, 5), cu_seq_lens_q=torch.tensor([0, 2, 5]))


@pytest.mark.skipif(RELEASE >= (5, 26), reason="for older releases")
def test_indexed_attention_that_would_mix_the_samples_is_refused():
    model = seeded_model("glm5_next")
    gdnkit.accelerate(model)
    with pytest.raises(ValueError, match="^transformers: .* 5.26 or later"):
        model(prompt(1, 5), cu_seq_lens_q=torch.tensor([0, 2, 5]))


def test_attention_that_knows_of_the_samples_is_left_alone():
    text, marks = seeded_model("qwen3_5").model, {"cu_seq_lens_q": [0, 2, 5]}
    assert keep_apart(text, (prompt(1, 5), torch.ones(1, 1, 5, 5)), marks) is None
    text.config._attn_implementation_internal = "flash_attention_2"
    assert keep_apart(text, (prompt(1, 5),), marks) is None


@pytest.mark.parametrize("family", ["qwen3_next", "kimi_linear"])
@pytest.mark.parametrize(
    "marks",
    [
        {"seq_idx": torch.tensor([[0] * 7 + [1] * 2, [1] * 3 + [0] * 6])},
        {"cu_seq_lens_q": torch.tensor([0, 7, 9, 12, 18], dtype=torch.int32)},
        {"cu_seq_lens_q": [0, 7, 9, 12]},
    ],
)
def test_each_row_of_a_cache_continues_its_last_sample(family, marks):
    model = seeded_model(family)
    layer, x = first_layer(model), torch.randn(2, 12, 48)
    rows = [row[None].tensor_split([start], dim=1) for row, start in zip(x, (7, 3), strict=True)]
    expected = torch.cat([torch.cat([layer(sample) for sample in row], dim=1) for row in rows])
    cache = new_cache(model)
    with gdnkit.accelerate(layer):
        packed = layer(x[:, :9], cache, **marks)
    assert_close(torch.cat([packed, layer(x[:, 9:], cache)], dim=1), expected)
    assert getattr(cache.layers[0], "cumulative_length_linear", 12) == 12


@pytest.mark.parametrize(
    "marks",
    [
        {"cu_seq_lens_q": torch.tensor([0, 4, 2, 5])},
        {"cu_seq_lens_q": torch.tensor([0, 6])},
        {"cu_seq_lens_q": torch.tensor([0.0, 5.0])},
        {"seq_idx": torch.zeros(5, dtype=torch.int32)},
    ],
)
def test_bad_marks_are_named(marks):
    layer = first_layer(seeded_model("qwen3_5"))
    gdnkit.accelerate(layer)
    with pytest.raises(ValueError, match=f"^{next(iter(marks))}"):
        layer(torch.randn(1, 5, 48), **marks)


def test_samples_after_a_cached_one_are_left_to_transformers():
    model = seeded_model("qwen3_5")
    layer, x, cache = first_layer(model), torch.randn(1, 5, 48), new_cache(model)
    gdnkit.accelerate(layer)
    layer(x, cache)
    with pytest.raises(UserWarning, match="empty cache"):
        layer(x, cache, cu_seq_lens_q=torch.tensor([0, 2, 5]))
