"""Plans: the pool, snapshots, drafts, the layer, and the choice of kernel."""

import copy
import dataclasses
import importlib.metadata
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from torch.nn.functional import conv1d, rms_norm, silu

import gdnkit
from oracle import CPU_KERNELS, assert_close, inputs, packed, recurrence

SIZES = {"key_heads": 2, "value_heads": 4, "key_dim": 16, "value_dim": 24}
CHANNELS = 2 * 2 * 16 + 4 * 24
CASES = sorted((Path(__file__).parents[1] / "cases").glob("*.safetensors"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case_files(path):
    with safe_open(path, "pt") as file:
        x, options = file.get_tensors(), file.metadata()
    if "conv_weight" in x or "z" in x:
        pytest.skip("a layer case")
    tolerance = float(options.pop("tolerance", 1e-5))
    options.pop("about")
    (_, key_heads, key_dim), (_, value_heads, value_dim) = x["q"].shape, x["v"].shape
    plan = gdnkit.Plan(
        **dict(zip(SIZES, (key_heads, value_heads, key_dim, value_dim), strict=True)),
        per_channel_gate="g" in x and x["g"].ndim == 3,
        **options,
    )
    expected = {name[7:]: x.pop(name) for name in list(x) if name.startswith("expect.")}
    found = {name: torch.full_like(value, torch.nan) for name, value in expected.items()}
    last_accepted = x.pop("last_accepted", None)
    x |= {"g": x.get("g"), "state_in": x.pop("initial_state", None), "out": found["o"]}
    x |= {"state_out": found["final_state"], "snapshots": found.get("snapshots")}
    if last_accepted is None:
        plan.run(**x)
    else:
        plan.verify(**x)[1].commit(last_accepted)
    for name in expected:
        assert_close(found[name], expected[name], tolerance)


@pytest.mark.parametrize("kind", [torch.Tensor.numpy, torch.Tensor.clone])
def test_requests_share_a_prefix_through_the_pool(kind):
    plan, x = gdnkit.Plan(**SIZES), inputs(batch=1, length=12)
    expected, states = recurrence(**x)
    pool = plan.new_pool(5, like=kind(x["q"]))
    prefix = {name: kind(value[0, :8]) for name, value in x.items()}
    plan.run(**prefix, pool=pool, slots=[3], snapshots=pool, snapshot_at=[4], snapshot_slots=[1])
    rest = {name: kind(torch.cat([value[0, 8:], value[0, 5:]])) for name, value in x.items()}
    o = plan.run(**rest, cu_seqlens=[0, 4, 11], pool=pool, read_slots=[3, 1], write_slots=[0, -1])
    assert_close(o, torch.cat([expected[0, 8:], expected[0, 5:]]))
    assert_close(pool.state[[0, 1, 3]], states[0, [12, 5, 8]])
    assert not pool.state[[2, 4]].any()


def test_a_draft_is_committed_once():
    plan, x = gdnkit.Plan(**SIZES), inputs(length=4)
    pool = torch.randn(2, 4, 16, 24)
    before = pool.clone()
    expected, states = recurrence(**x, initial_state=before)
    o, draft = plan.verify(**x, pool=pool)
    assert_close(o, expected)
    with pytest.raises(ValueError, match="last_accepted"):
        draft.commit([4, 0])
    assert torch.equal(pool, before)
    draft.commit([2, -1])
    assert_close(pool, torch.stack([states[0, 3], states[1, 0]]))
    with pytest.raises(ValueError, match="already"):
        draft.commit([2, -1])
    with pytest.raises(ValueError, match="nowhere"):
        plan.verify(**x)[1].commit([0, 0])


@pytest.fixture
def layer():
    """A plan, padded projection rows, and the layer's other operands."""
    plan = gdnkit.Plan(
        **SIZES, conv_width=4, gated_norm=True, qk_l2norm=True, precision="reproducible"
    )
    x = packed(9)
    rows = torch.full((9, CHANNELS + 32), torch.nan)
    rows[:, :CHANNELS] = torch.randn(9, CHANNELS)
    weights = {
        "conv_weight": torch.randn(CHANNELS, 4),
        "conv_bias": torch.randn(CHANNELS),
        "norm_weight": torch.randn(24),
    }
    return plan, rows, {"g": x["g"], "beta": x["beta"], "z": x["v"]}, weights


def test_the_layer_and_its_parts(layer):
    plan, rows, x, weights = layer
    weight, bias, norm_weight = weights.values()
    convolved = conv1d(rows[:, :CHANNELS].T, weight[:, None], bias, padding=3, groups=CHANNELS)
    q, k, v = plan.split_qkv(silu(convolved[:, :9]).T)
    unit = [torch.nn.functional.normalize(part, dim=-1) for part in (q, k)]
    core = recurrence(*(part[None] for part in (*unit, v, x["g"], x["beta"])))[0][0].float()
    expected = rms_norm(core, (24,), norm_weight, 1e-6) * silu(x["z"])

    views = plan.split_qkv(rows)
    assert views[2].data_ptr() == rows[:, 64:].data_ptr()
    assert_close(plan.run(*views, **x, **weights), expected)
    assert_close(plan.normalize(core, x["z"], norm_weight), expected)
    three = tuple(part.permute(1, 2, 0) for part in plan.split_qkv(weight.T))
    parts = plan.convolve(*views, conv_weight=three, conv_bias=bias)
    for found, wanted in zip(parts, (q, k, v), strict=True):
        assert_close(found, wanted)


def test_reproducible_layer_gives_the_same_bits_however_it_is_cut(layer):
    plan, rows, x, weights = layer
    whole, pieces = plan.new_pool(1, like=rows), plan.new_pool(1, like=rows)

    def call(function, span, pool):
        part = {name: value[span] for name, value in x.items()}
        return function(*plan.split_qkv(rows[span]), **part, **weights, pool=pool)

    expected = call(plan.run, slice(9), whole)
    first = call(plan.run, slice(2), pieces)
    drafts, draft = call(plan.verify, slice(2, 8), pieces)
    draft.commit([2])
    last = call(plan.run, slice(5, 9), pieces)
    assert torch.equal(torch.cat([first, drafts[:3], last]), expected)
    assert torch.equal(pieces.state, whole.state)
    assert torch.equal(pieces.history[0], rows[-3:, :CHANNELS].T)


@pytest.mark.parametrize("bound", [None, 0, 6, np.int32(7), 2**70])
def test_max_seqlen_changes_no_bit(layer, bound):
    plan, rows, x, weights = layer
    views = plan.split_qkv(rows)
    calls = [
        lambda **more: plan.run(*views, **x, **weights, **more),
        lambda **more: plan.verify(*views, **x, **weights, **more)[0],
        lambda **more: plan.convolve(*views, conv_weight=weights["conv_weight"], **more)[2],
    ]
    for call in calls:
        assert torch.equal(call(cu_seqlens=[0, 3, 9], max_seqlen=bound), call(cu_seqlens=[0, 3, 9]))
        with pytest.raises(ValueError, match="max_seqlen"):
            call(cu_seqlens=[0, 3, 9], max_seqlen=5)


def test_layer_operands_are_checked(layer):
    plan, rows, x, weights = layer
    with pytest.raises(TypeError, match="pool: found a bare array"):
        plan.run(*plan.split_qkv(rows), **x, **weights, pool=torch.zeros(1, 4, 16, 24))
    with pytest.raises(ValueError, match="pool: found a Pool without"):
        plan.run(*plan.split_qkv(rows), **x, **weights, pool=gdnkit.Pool(torch.zeros(1, 4, 16, 24)))
    with pytest.raises(ValueError, match="conv_weight: .*7"):
        plan.run(*plan.split_qkv(rows), **x, **weights | {"conv_weight": torch.zeros(7, 4)})
    with pytest.raises(ValueError, match="fused: found rows of 100"):
        plan.split_qkv(rows[:, :100])


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"poool": None}, TypeError, "poool"),
        ({"slots": [0], "read_slots": [0]}, ValueError, "read_slots: given twice"),
        ({"slots": [2]}, ValueError, "slots.*2"),
        ({"read_slots": [1]}, ValueError, "write_slots"),
        ({"slots": [2**70]}, TypeError, "slots"),
        ({"slots": [0.5]}, TypeError, "integer"),
        ({"parent_ids": [-1, 0, 2]}, ValueError, "parent_ids"),
        ({"max_seqlen": 2}, ValueError, "max_seqlen: found 2, expected 0 or at least the 3"),
        ({"max_seqlen": 1, "cu_seqlens": [0, 1, 3]}, ValueError, "sequence 1.*max_seqlen"),
        ({"max_seqlen": -1}, ValueError, "max_seqlen: found -1"),
        ({"max_seqlen": 3.0}, TypeError, "max_seqlen: found float, expected an int"),
        ({"max_seqlen": True}, TypeError, "max_seqlen: found bool"),
        ({"max_seqlen": torch.tensor(3)}, TypeError, "max_seqlen: found .*Tensor"),
        ({"threads": -1}, ValueError, "threads"),
        ({"out": np.broadcast_to(np.float32(0), (3, 4, 24))}, ValueError, "o: found a read-only"),
        ({"out": np.zeros((3, 4, 24), np.float32)[::-1]}, ValueError, "o.*stride"),
    ],
)
def test_a_refused_call_writes_nothing(change, kind, message):
    pool = torch.ones(2, 4, 16, 24)
    with pytest.raises(kind, match=message):
        gdnkit.Plan(**SIZES).run(**packed(3), pool=pool, **change)
    assert (pool == 1).all()


@pytest.mark.parametrize("keyword", ["slots", "read_slots", "write_slots"])
def test_slots_without_states_are_refused(keyword):
    with pytest.raises(ValueError, match=f"{keyword}: has no effect"):
        gdnkit.Plan(**SIZES).run(**packed(3), **{keyword: [0]})


def test_a_new_pool_is_checked():
    plan = gdnkit.Plan(**SIZES, device="cpu:0")
    with pytest.raises(ValueError, match="slots: found -1"):
        plan.new_pool(-1, torch.zeros(1))
    with pytest.raises(ValueError, match="dtype: found 'bf16'"):
        plan.new_pool(1, torch.zeros(1), "bf16")


def test_parents_of_a_batch_are_nested_lists():
    plan, x = gdnkit.Plan(**SIZES), inputs(length=2)
    o = plan.run(**x, parent_ids=[[-1, 0], [-1, -1]])
    assert_close(o[0], plan.run(**x)[0])
    assert_close(o[1, 1:], plan.run(**{name: value[1, 1:] for name, value in x.items()}))


def test_autograd_sees_a_state_change():
    state = torch.ones(1, 4, 16, 24)
    loss = (torch.ones(1, requires_grad=True) * state).sum()
    gdnkit.Plan(**SIZES).run(**packed(3), pool=state)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    "change",
    [{"key_dim": 513}, {"value_heads": 3}, {"head_map": "x"}, {"device": "tpu"}, {"kernel": "10"}],
)
def test_bad_options_are_named(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        gdnkit.Plan(**SIZES | change)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu_is_an_error():
    with pytest.raises(ValueError, match="no GPU"):
        gdnkit.Plan(**SIZES, device="cuda")


def test_kernels_can_be_listed_and_forced():
    assert "reference" in CPU_KERNELS
    for name in CPU_KERNELS:
        chosen = gdnkit.Plan(**SIZES, kernel=name).kernel_for(100)
        assert chosen.name == name and chosen.reason


def test_the_kernel_of_each_operation_can_be_asked_for():
    plan = gdnkit.Plan(**SIZES)
    assert plan.kernel_for(16, operation="verify", tree=True).algorithm == "chunked"
    assert plan.kernel_for(16, operation="commit").algorithm == "recurrent"
    with pytest.raises(ValueError, match="operation: found 'prefill', expected one of run, "):
        plan.kernel_for(16, operation="prefill")


def test_plans_are_values():
    plan = gdnkit.Plan(**SIZES, scale=0.25, state_layout="vk")
    for twin in copy.deepcopy(plan), pickle.loads(pickle.dumps(plan)), dataclasses.replace(plan):
        assert twin == plan and hash(twin) == hash(plan)
        assert torch.equal(twin.run(**packed(3)), plan.run(**packed(3)))


def test_the_package_has_the_version_of_the_library():
    assert gdnkit.__version__ == importlib.metadata.version("gdnkit")
