"""One sequence split over ranks, with gloo on loopback, against one process."""

import datetime
import itertools
import os

import pytest
import torch
import torch.distributed as dist

import gdnkit
from oracle import assert_close, inputs

SIZES = {"key_heads": 2, "value_heads": 4, "key_dim": 16, "value_dim": 24}
RANKS = 4
OPTIONS = [
    {},
    {"state_layout": "vk", "per_channel_gate": True, "head_map": "tiled"},
    {"gate": "softplus", "beta_form": "2sigmoid", "qk_l2norm": True, "value_dim": 500},
]


def check_split(lengths, options, group):
    plan = gdnkit.Plan(**SIZES | options)
    x = inputs(2, sum(lengths), value_dim=plan.value_dim, kda=plan.per_channel_gate)
    x["g"] *= 0.02  # a slow decay, so that the first rank's tokens still matter to the last's
    gates = {"A_log": torch.full((4,), -5.0)} if plan.gate == "softplus" else {}
    start, final = torch.randn(plan.state_shape(2)), torch.empty(plan.state_shape(2))
    if not options:
        x, start, final = {name: value[0] for name, value in x.items()}, None, final[:1]
    expected = plan.run(**x, **gates, state_in=start, state_out=final)

    def own(tokens):
        return tokens.split(lengths, dim=x["q"].ndim - 3)[dist.get_rank(group)]

    mine = {name: own(value) for name, value in x.items()}
    o, state = gdnkit.distributed.prefill(plan, **mine, **gates, initial_state=start, group=group)
    assert_close(o, own(expected))
    assert_close(state, final)


def check_disagreements(rank):
    """Each is followed by a sound request, which must not mix with it."""
    sound = {"plan": gdnkit.Plan(**SIZES), **inputs(2, 5)}
    for odd_rank, change, message in [
        (1, {"plan": gdnkit.Plan(**SIZES, qk_l2norm=True)}, "plan.qk_l2norm: .* on rank 1"),
        (2, {"plan": gdnkit.Plan(**SIZES, scale=1.0)}, "plan.scale"),
        (3, inputs(3, 5), "q: found 3 sequences on rank 3"),
        (0, {"beta": torch.zeros(2, 5)}, "beta: found shape"),
        (3, {"v": "text"}, "v: found str"),
        (2, {"plan": gdnkit.Plan(**SIZES, gated_norm=True)}, "gated_norm"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            gdnkit.distributed.prefill(**sound | (change if rank == odd_rank else {}))
        check_split([3, 1, 0, 2], {}, None)


def run_rank(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", timeout, RANKS, rank)
    pairs = dist.new_group([0, 1]), dist.new_group([2, 3])
    for lengths, options in itertools.product([[37, 1, 9, 70], [0, 20, 0, 5]], OPTIONS):
        check_split(lengths, options, None)
        check_split(lengths[:2] if rank < 2 else lengths[2:], options, pairs[rank // 2])
    check_disagreements(rank)
    dist.destroy_process_group()


def test_two_and_four_ranks_with_uneven_parts(tmp_path):
    torch.multiprocessing.spawn(run_rank, (tmp_path / "store",), nprocs=RANKS)


def test_heads_split_by_views():
    x, whole = inputs(), gdnkit.Plan(**SIZES)
    half = gdnkit.Plan(**SIZES | {"key_heads": 1, "value_heads": 2})
    parts = [half.run(**{n: t.chunk(2, dim=2)[rank] for n, t in x.items()}) for rank in (0, 1)]
    assert_close(torch.cat(parts, dim=2), whole.run(**x))


@pytest.mark.parametrize(
    ("options", "extra", "message"),
    [
        ({"conv_width": 4}, {}, "convolution"),
        ({"gated_norm": True}, {}, "gated_norm"),
        ({"precision": "reproducible"}, {}, "reproducible"),
        ({}, {"initial_state": torch.zeros(3, 4, 16, 24)}, "initial_state"),
    ],
)
def test_refusals_come_before_any_exchange(options, extra, message):
    with pytest.raises(ValueError, match=message):
        gdnkit.distributed.prefill(gdnkit.Plan(**SIZES | options), **inputs(), **extra)
