"""Compact pools."""

import dataclasses

import numpy as np
import pytest
import torch

import gdnkit
from gdnkit._transformers import fused
from gdnkit._transformers.cache import run_cached
from models import prompt, seeded_model
from oracle import assert_close, error, inputs, recurrence

PLAN = gdnkit.Plan(key_heads=2, value_heads=4, key_dim=16, value_dim=24)
TOLERANCE = {"float32": 1e-5, "int16": 1e-3}


def tokens(x, first, count=1):
    return {name: value[:, first : first + count] for name, value in x.items()}


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("kda", [False, True])
@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.numpy])
def test_a_request_lives_in_a_compact_pool(dtype, kda, convert):
    plan = dataclasses.replace(PLAN, per_channel_gate=kda)
    x, first = inputs(length=40, kda=kda), torch.randn(2, 4, 16, 24)
    expected, states = recurrence(**x, initial_state=first)
    x = {name: convert(value) for name, value in x.items()}
    pool = plan.new_pool(4, like=x["q"], dtype=dtype, deferred=4)
    assert type(pool.state) is type(x["q"]) and len(pool.state.shape) == 2
    plan.write_state(pool, [3, 1], convert(first))

    o = [plan.run(**tokens(x, 0, 20), pool=pool, slots=[3, 1])]
    o += [plan.run(**tokens(x, t), pool=pool, slots=[3, 1]) for t in range(20, 31)]
    pool.state[2] = pool.state[3]  # in the middle of a cycle
    for t in range(31, 40, 3):
        drafts, draft = plan.verify(**tokens(x, t, 4), pool=pool, slots=[2, 1])
        draft.commit([2, 2])
        o.append(drafts[:, :3])
    assert_close(np.concatenate(o, axis=1), expected, TOLERANCE[dtype])
    assert_close(plan.read_state(pool, [2, 1]), states[:, 40], TOLERANCE[dtype])
    assert_close(plan.read_state(pool)[3], states[0, 31], TOLERANCE[dtype])
    assert not plan.read_state(pool.state, [0, -1]).any()


def test_a_prefix_cache_takes_half_the_memory():
    plan = gdnkit.Plan(key_heads=1, value_heads=2, key_dim=128, value_dim=128)
    x = inputs(1, 30, 1, 2, 128, 128)
    expected, _ = recurrence(**x)
    live, cache = plan.new_pool(1, x["q"]), plan.new_pool(1, x["q"], torch.int16, deferred=0)
    assert cache.state.nbytes < 0.51 * live.state.nbytes
    plan.run(**x, pool=live, snapshots=cache, snapshot_at=[19])
    o = plan.run(**tokens(x, 20, 10), state_in=cache, state_out=live)
    assert_close(o, expected[:, 20:], 1e-4)


@pytest.mark.parametrize("layout", ["kv", "vk"])
@pytest.mark.parametrize(
    "options", [{}, {"dtype": "bfloat16"}, {"deferred": 2}, {"dtype": np.int16}]
)
def test_states_convert_from_any_type_and_strides(layout, options):
    plan = dataclasses.replace(PLAN, state_layout=layout)
    *slots, rows, columns = plan.state_shape(2)
    states = torch.randn(*slots, columns, rows).bfloat16().mT
    pool = plan.new_pool(2, like=states, **options)
    plan.write_state(pool, None, states)
    assert_close(plan.read_state(pool, torch.tensor([1, 0])), states.flip(0), 1e-4)


def test_bad_compact_pools_are_refused():
    x = inputs(length=1)
    pool = PLAN.new_pool(2, x["q"], "int16")
    for options, kind, words in (
        ({"dtype": "bfloat16", "deferred": 4}, ValueError, "dtype: found bfloat16"),
        ({"dtype": "int16", "deferred": 17}, ValueError, "deferred: found 17, expected 0 to 16"),
        ({"deferred": 2.0}, TypeError, "deferred: found float"),
    ):
        with pytest.raises(kind, match=words):
            PLAN.new_pool(2, x["q"], **options)
    reproducible = dataclasses.replace(PLAN, precision="reproducible")
    with pytest.raises(ValueError, match="precision=reproducible"):
        reproducible.new_pool(2, x["q"], "int16")
    with pytest.raises(ValueError, match="precision=reproducible"):
        reproducible.run(**x, pool=pool)
    with pytest.raises(ValueError, match="state_out: found bytes of shape"):
        PLAN.run(**x, pool=pool.state[:, :-64])
    with pytest.raises(TypeError, match=r"beta: found dtype torch\.uint8"):
        PLAN.run(**x | {"beta": x["beta"].to(torch.uint8)}, pool=pool)
    with pytest.raises(ValueError, match=r"states: found shape \[2, 4, 16, 24\]"):
        PLAN.write_state(pool, [0], torch.ones(2, 4, 16, 24))
    with pytest.raises(ValueError, match=r"slots\[1\]: found 2"):
        PLAN.write_state(pool, [0, 2], torch.ones(2, 4, 16, 24))
    assert not pool.state.any()


@pytest.mark.parametrize("family", ["qwen3_5", "kimi_linear"])
def test_a_model_decodes_500_tokens_through_an_int16_pool(family, monkeypatch, no_grad):
    model, ids = seeded_model(family), prompt(1, 520)
    expected = model(ids).logits[:, 20:]
    pools = {}

    def run_in_pool(plan, projections, weights, cache, layer):
        run_cached(plan, projections, weights, cache, layer)  # only to count the positions
        if layer not in pools:
            pools[layer] = plan.new_pool(1, like=projections.q, dtype="int16")
        return plan.run(**projections._asdict(), pool=pools[layer], **weights)

    monkeypatch.setattr(fused, "run_cached", run_in_pool)
    gdnkit.accelerate(model)
    cache = model(ids[:, :20], use_cache=True).cache
    logits = torch.cat(
        [model(ids[:, t : t + 1], cache=cache).logits for t in range(20, 520)], dim=1
    )
    assert len(pools) == 2
    assert 0 < error(logits[:, -100:], expected[:, -100:]) < 1e-3
    assert_close(logits, expected, 1e-3)
