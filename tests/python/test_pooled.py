"""flash-linear-attention's pooled states."""

import pytest
import torch

import gdnkit
from oracle import assert_close, compiled, inputs, recurrence

BOUNDS = torch.tensor([0, 3, 3, 4, 6], dtype=torch.int32)  # and one token of padding
SLOTS = torch.tensor([[7, 2, 9], [0, 0, 0], [4, 1, 3], [0, 5, -1]], dtype=torch.int32)
every_function = pytest.mark.parametrize(
    "function",
    [
        gdnkit.fused_recurrent_kda_fwd,
        gdnkit.fused_recurrent_kda,
        gdnkit.fused_recurrent_gated_delta_rule,
    ],
)


def pooled(function):
    x = inputs(batch=1, length=7, kda="kda" in function.__name__)
    return x, x | {"initial_state": torch.randn(10, 4, 16, 24), "cu_seqlens": BOUNDS}


def expected_from(x, pool, read_slots):
    """The outputs, and for each sequence the states after its tokens."""
    o, states = torch.zeros(1, 7, 4, 24), []
    for start, end, slot in zip(BOUNDS, BOUNDS[1:], read_slots, strict=False):
        part = {name: value[:, start:end] for name, value in x.items()}
        o[:, start:end], after = recurrence(**part, initial_state=pool[slot][None])
        states.append(after[0, 1:].float())
    return o, states


@every_function
@pytest.mark.parametrize("kind", [torch.Tensor.numpy, torch.Tensor.detach])
@pytest.mark.parametrize("accepted", [None, [3, 0, 2, 1]])
def test_each_token_has_a_slot(function, kind, accepted):
    x, given = pooled(function)
    expected = given["initial_state"].clone()
    o, states = expected_from(x, expected, SLOTS[range(4), torch.tensor(accepted or [1] * 4) - 1])
    for slots, after in zip(SLOTS, states, strict=True):
        expected[slots[: len(after)]] = after
    given["ssm_state_indices"] = SLOTS
    if accepted:
        given["num_accepted_tokens"] = torch.tensor(accepted)
    given = {name: kind(value) for name, value in given.items()}
    found, pool = function(**given)
    assert pool is given["initial_state"]
    assert_close(found, o)
    assert_close(pool, expected)


@every_function
@pytest.mark.parametrize("indices", [SLOTS[:, 0], SLOTS[:, :1].expand(4, 3)])
def test_each_sequence_has_a_slot_and_the_others_stay(function, indices):
    x, given = pooled(function)
    expected, slots = given["initial_state"].clone(), SLOTS[:, 0]
    o, states = expected_from(x, expected, slots)
    expected[[7, 4, 0]] = torch.stack([after[-1] for after in states if len(after)])
    found, pool = function(**given, ssm_state_indices=indices, num_accepted_tokens=BOUNDS[1:] ** 0)
    assert_close(found, o)
    assert_close(pool, expected)
    assert torch.equal(pool[[1, 2, 3, 5, 6, 8, 9]], expected[[1, 2, 3, 5, 6, 8, 9]])


@every_function
def test_not_in_place_every_tokens_state_is_returned(function):
    x, given = pooled(function)
    before = given["initial_state"].clone()
    o, states = expected_from(x, before, SLOTS[:, 0])
    given |= {"ssm_state_indices": SLOTS, "inplace_final_state": False}
    found, after = function(**given, output_final_state=True)
    assert_close(found, o)
    assert_close(after, torch.cat([*states, torch.zeros(1, 4, 16, 24)]))
    assert function(**given)[1] is None and torch.equal(given["initial_state"], before)


@pytest.mark.parametrize("indices", [None, torch.tensor([[2, -1, 0], [-1, 3, 1]])])
def test_a_batch_with_value_first_states_and_out(indices):
    x, pool = inputs(length=3, kda=True), torch.randn(2 if indices is None else 4, 4, 24, 16)
    start = pool.mT.clone() if indices is None else torch.stack([pool[2].mT, 0 * pool[0].mT])
    o, states = recurrence(**x, initial_state=start)
    out = torch.empty(2, 3, 4, 24)
    found, _ = gdnkit.fused_recurrent_kda_fwd(
        **x, initial_state=pool, state_v_first=True, ssm_state_indices=indices, out=out
    )
    assert found is out
    assert_close(out, o)
    assert_close(pool[:2].mT, states[:, -1])


@pytest.mark.parametrize("in_place", [True, False])
def test_it_stays_in_a_graph(in_place):
    function = gdnkit.fused_recurrent_kda_fwd
    options = {"ssm_state_indices": SLOTS, "num_accepted_tokens": torch.tensor([3, 1, 2, 1])}
    options |= {"inplace_final_state": in_place, "output_final_state": True}
    ours, theirs = (pooled(function)[1] for _ in range(2))
    found, expected = compiled(function)(**ours, **options), function(**theirs, **options)
    torch.testing.assert_close((found, ours), (expected, theirs), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"initial_state": None}, "initial_state: found None"),
        ({"initial_state": torch.zeros(10, 4, 24, 16)}, "initial_state: found shape"),
        ({"ssm_state_indices": None}, "initial_state: found shape"),
        ({"ssm_state_indices": SLOTS[:3]}, "ssm_state_indices: found shape"),
        ({"ssm_state_indices": SLOTS.float()}, "ssm_state_indices: found dtype"),
        ({"ssm_state_indices": SLOTS.tolist()}, "ssm_state_indices: found list"),
        ({"ssm_state_indices": SLOTS[:, :2]}, r"ssm_state_indices\.shape\[1\]"),
        ({"ssm_state_indices": SLOTS + 1}, r"ssm_state_indices.*10"),
        ({"ssm_state_indices": torch.tensor([1, 0, 1, 2])}, "^ssm_state_indices"),
        ({"num_accepted_tokens": torch.tensor([1, 1, 0, 1])}, "num_accepted_tokens: found 0"),
        ({"num_accepted_tokens": torch.tensor([4, 1, 1, 1])}, "num_accepted_tokens: found 4"),
        ({"num_accepted_tokens": torch.tensor([1])}, "num_accepted_tokens: found shape"),
        ({"num_accepted_tokens": BOUNDS[1:], "ssm_state_indices": None}, "no effect"),
        ({"max_seqlen": "a"}, "max_seqlen.*found str"),
        ({"out": torch.zeros(24).expand(1, 7, 4, 24)}, "out: found a broadcast"),
        ({"out": torch.zeros(1, 7, 4, 24).long()}, "out: found dtype"),
        ({"out": torch.zeros(7, 4, 24)}, "out: found shape"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(change, message):
    _, given = pooled(gdnkit.fused_recurrent_kda_fwd)
    before = given["initial_state"].clone()
    with pytest.raises((TypeError, ValueError), match=message):
        gdnkit.fused_recurrent_kda_fwd(**given | {"ssm_state_indices": SLOTS} | change)
    assert torch.equal(given["initial_state"], before)
