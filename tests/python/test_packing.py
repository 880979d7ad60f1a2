"""Samples that share a row give what each gives alone."""

import pytest
import torch
import transformers

import gdnkit
from models import LAYOUTS, first_layer, new_cache, prompt, seeded_model
from oracle import assert_close

pytestmark = [pytest.mark.usefixtures("no_grad"), pytest.mark.filterwarnings("error:gdnkit")]


@pytest.mark.parametrize("family", LAYOUTS)
@pytest.mark.parametrize("marks", ["return_flash_attn_kwargs", "return_seq_idx"])
def test_a_batch_of_the_collator(family, marks):
    model, samples = seeded_model(family), [prompt(1, length) for length in (7, 1, 70, 2)]
    alone = torch.cat([model(sample).logits for sample in samples], dim=1)
    collator = transformers.DataCollatorWithFlattening(**{marks: True})
    batch = collator([{"input_ids": sample[0].tolist()} for sample in samples])
    gdnkit.accelerate(model)
    # With a cache, transformers' attention layers let the samples see each other.
    assert_close(model(**batch, use_cache=False).logits, alone, 2e-5)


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
