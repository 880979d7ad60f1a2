"""What a server sends: padding, drafts in a sequence's own slots, and requests that leave."""

import pytest
import torch

import gdnkit
from oracle import assert_close, inputs, recurrence

SIZES = {"key_heads": 2, "value_heads": 4, "key_dim": 16, "value_dim": 24}
PLAN = gdnkit.Plan(**SIZES)


def rows(x):
    return {name: value.flatten(0, 1) for name, value in x.items()}


def test_a_padded_batch():
    x, pool = inputs(batch=3, length=2), torch.randn(4, 4, 16, 24)
    before = pool.clone()
    expected, states = recurrence(**x, initial_state=pool[[3, 1, 0]])
    o = PLAN.run(**rows(x), cu_seqlens=[0, 2, 4, 4, 4], pool=pool, slots=[3, 1, 0, 0])
    assert_close(o[:4], expected[:2].flatten(0, 1))
    assert_close(pool[[3, 1]], states[:2, -1])
    assert (o[4:] == 0).all() and torch.equal(pool[[0, 2]], before[[0, 2]])


def test_drafts_overwrite_the_slot_that_was_read():
    x, pool = inputs(batch=1, length=3), torch.randn(4, 4, 16, 24)
    _, states = recurrence(**x, initial_state=pool[2:3].clone())
    drafts = {"snapshots": pool, "snapshot_at": [0, 1, 2], "snapshot_slots": [1, 2, 3]}
    PLAN.run(**x, pool=pool, read_slots=[2], write_slots=[-1], **drafts)
    assert_close(pool[1:], states[0, 1:])


@pytest.mark.parametrize(
    ("slots", "commit"),
    [
        ({"slots": [0, 1]}, {"last_accepted": [2, -1]}),
        ({}, {"last_accepted": [2, 1], "write_slots": [0, -1]}),
        ({"slots": [0, 1]}, {"last_accepted": [2, 7], "write_slots": torch.tensor([0, -1])}),
    ],
)
def test_a_commit_drops_a_request(slots, commit):
    x, pool = inputs(batch=2, length=3), torch.randn(2, 4, 16, 24)
    _, states = recurrence(**x, initial_state=pool.clone())
    _, draft = PLAN.verify(**x, pool=pool, **slots)
    pool[1] = 7
    with pytest.raises(ValueError, match="stale"):
        draft.commit([2, 1])
    draft.commit(**commit)
    assert_close(pool[0], states[0, -1])
    assert (pool[1] == 7).all()
