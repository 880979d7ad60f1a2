"""Gradients of the drop-in functions and of `Plan.run`, against fp64 autograd."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import conv1d, silu, softplus
from torch.utils.checkpoint import checkpoint

import gdnkit
from oracle import CPU_KERNELS, assert_close, compiled, inputs, packed, recurrence

SIZES = {"key_heads": 2, "value_heads": 4, "key_dim": 16, "value_dim": 24}
BACKWARD_KERNELS = [name for name in CPU_KERNELS if not name.endswith("recurrent")]


def gradients(function, x, dtype=None):
    """Of a fixed random combination of the function's results, by the names of its arguments."""
    leaves = {name: value.to(dtype, copy=True).requires_grad_() for name, value in x.items()}
    generator = torch.Generator().manual_seed(0)
    results = [result for result in function(**leaves) if result is not None]
    loss = sum((y * torch.randn(y.shape, generator=generator).bfloat16()).sum() for y in results)
    found = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
    return dict(zip(leaves, found, strict=True))


def assert_same_gradients(ours, exact, x, tolerance=1e-4):
    found, expected = gradients(ours, x), gradients(exact, x, torch.float64)
    for name in x:
        assert found[name].dtype == x[name].dtype
        assert_close(found[name], expected[name], tolerance)


def plain_rule(**x):
    o, states = recurrence(**x)
    return o, states[:, -1]


def l2norm(x, eps):
    return x * (x.square().sum(-1, keepdim=True) + eps).rsqrt()


@settings(max_examples=40)
@given(
    sizes=st.tuples(st.integers(1, 2), st.integers(1, 3), st.integers(4, 40), st.integers(2, 40)),
    length=st.sampled_from([2, 5, 13, 30, 110]),
    options=st.fixed_dictionaries(
        {
            "kernel": st.sampled_from(BACKWARD_KERNELS),
            "per_channel_gate": st.booleans(),
            "qk_l2norm": st.booleans(),
            "gate": st.sampled_from(["log", "softplus", "bounded"]),
            "beta_form": st.sampled_from(["given", "sigmoid", "2sigmoid"]),
            "head_map": st.sampled_from(["grouped", "tiled"]),
            "state_layout": st.sampled_from(["kv", "vk"]),
            "scale": st.sampled_from([None, -0.7]),
        }
    ),
)
def test_any_shape_and_options(sizes, length, options):
    key_heads, group, key_dim, value_dim = sizes
    heads, kda = key_heads * group, options["per_channel_gate"]
    plan = gdnkit.Plan(
        key_heads=key_heads, value_heads=heads, key_dim=key_dim, value_dim=value_dim, **options
    )
    x = inputs(2, length, key_heads, heads, key_dim, value_dim, kda)
    x["state_in"] = torch.randn(plan.state_shape(2))
    if plan.gate != "log":
        x |= {"A_log": torch.randn(heads) / 2, "dt_bias": torch.randn(x["g"].shape[2:]) - 3}

    def ours(**x):
        final = torch.empty(plan.state_shape(2))
        return plan.run(**x, state_out=final), final

    def exact(q, k, v, g, beta, state_in, A_log=None, dt_bias=None):
        if plan.qk_l2norm:
            q, k = l2norm(q, 1e-6), l2norm(k, 1e-6)
        if plan.head_map == "tiled":
            q, k = q.repeat(1, 1, group, 1), k.repeat(1, 1, group, 1)
        if plan.gate != "log":
            rate, g = (A_log[:, None] if kda else A_log).exp(), g + dt_bias
            g = -rate * softplus(g) if plan.gate == "softplus" else -5 * (rate * g).sigmoid()
        if plan.beta_form != "given":
            beta = beta.sigmoid() * (2 if plan.beta_form == "2sigmoid" else 1)
        stored = (lambda s: s.mT) if plan.state_layout == "vk" else (lambda s: s)
        o, states = recurrence(q, k, v, g, beta, stored(state_in), plan.scale)
        return o, stored(states[:, -1])

    assert_same_gradients(ours, exact, x)


@pytest.mark.parametrize("kernel", BACKWARD_KERNELS)
@pytest.mark.parametrize("kind", ["infinite gates", "repeated keys", "slow decay"])
def test_hard_inputs(kind, kernel):
    x = inputs(batch=1, length=400 if kind == "slow decay" else 130, key_heads=1, value_heads=2)
    if kind == "infinite gates":
        x["g"][0, 5::17] = -torch.inf
    elif kind == "repeated keys":
        x["k"][:] = x["k"][:, :1].clone()
    else:
        x["g"] *= 1e-4
        x["beta"] *= 0.05

    def ours(**x):
        return gdnkit.chunk_gated_delta_rule(**x, output_final_state=True, kernel=kernel)

    assert_same_gradients(ours, plain_rule, x)


@pytest.mark.parametrize(
    "function",
    [
        gdnkit.chunk_gated_delta_rule,
        gdnkit.fused_recurrent_gated_delta_rule,
        gdnkit.chunk_kda,
        gdnkit.fused_recurrent_kda,
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_packed_samples_of_each_drop_in(function, dtype):
    x = inputs(batch=1, length=30, kda="kda" in function.__name__)
    x = {name: value.to(dtype) for name, value in x.items()}
    x["initial_state"] = torch.randn(3, 4, 16, 24)
    bounds = [0, 17, 17, 28]

    def ours(**x):
        return function(**x, cu_seqlens=torch.tensor(bounds), output_final_state=True)

    def apart(initial_state, **x):
        results = [
            plain_rule(**{n: t[:, start:end] for n, t in x.items()}, initial_state=state[None])
            for start, end, state in zip(bounds, bounds[1:], initial_state, strict=False)
        ]
        outputs, states = zip(*results, strict=True)
        return torch.cat([*outputs, 0 * x["v"][:, 28:]], dim=1), torch.cat(states)

    assert_same_gradients(ours, apart, x, 1e-4 if dtype == torch.float32 else 4e-3)


def test_the_incoming_gradient_may_be_broadcast_or_transposed():
    x = {name: value.requires_grad_() for name, value in inputs().items()}
    o, _ = gdnkit.chunk_gated_delta_rule(**x)
    for d_o in torch.ones(()).expand(o.shape), torch.randn(24, 4, 20, 2).permute(3, 2, 1, 0):
        found, expected = (
            torch.autograd.grad(o, list(x.values()), each, retain_graph=True)
            for each in (d_o, d_o.contiguous())
        )
        assert all(map(torch.equal, found, expected))


def test_only_the_inputs_are_saved():
    x, saved = inputs(length=600), []
    x["v"].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        gdnkit.chunk_gated_delta_rule(**x, output_final_state=True)
    assert {t.data_ptr() for t in saved} == {t.data_ptr() for t in x.values()}


def under_autocast(function):
    return torch.autocast("cpu", torch.bfloat16)(function)


def checkpointed(function):
    return lambda **x: checkpoint(function, use_reentrant=False, **x)


@pytest.mark.parametrize(
    "wrap", [lambda f: compiled(f, dynamic=True), under_autocast, checkpointed]
)
def test_the_same_bits_under(wrap):
    plan = gdnkit.Plan(**SIZES, qk_l2norm=True)

    def both(**x):
        first = gdnkit.chunk_gated_delta_rule(**x, scale=0.5, output_final_state=True)
        return plan.run(**x | {"v": first[0]}, state_in=first[1]), first[1]

    x = inputs()
    torch.testing.assert_close(gradients(wrap(both), x), gradients(both, x), rtol=0, atol=0)


def test_a_second_derivative_raises():
    x = inputs()
    o, _ = gdnkit.chunk_gated_delta_rule(**x | {"k": x["k"].requires_grad_()})
    (first,) = torch.autograd.grad(o.sum(), x["k"], create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        first.sum().backward()


LAYER = gdnkit.Plan(**SIZES, qk_l2norm=True, conv_width=3, gated_norm=True)


def layer_operands():
    x = packed(12)
    x |= {"z": torch.randn(12, 4, 24), "norm_weight": torch.randn(4, 24)}
    x |= {"conv_weight": torch.randn(160, 3), "conv_bias": torch.randn(160)}
    return x | {"state": torch.randn(5, 4, 16, 24), "history": torch.randn(5, 160, 2)}


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_layer_on_a_pool(in_parts):
    bounds, reads, writes = [0, 8, 8, 9, 11], [3, 0, -1, 0], [3, 0, 1, -1]
    x = layer_operands()

    def ours(state, history, **x):
        pool = gdnkit.Pool(state.clone(), history.clone())
        histories = pool.history
        if in_parts:
            parts = LAYER.split_qkv(histories.mT)
            pool = gdnkit.Pool(pool.state, tuple(part.permute(0, 2, 3, 1) for part in parts))
            x["conv_bias"] = LAYER.split_qkv(x["conv_bias"])
        x["q"] = torch.cat([x["q"][:11], x["q"][11:].detach() * torch.nan])
        slots = {"cu_seqlens": bounds, "read_slots": reads, "write_slots": writes}
        return LAYER.run(**x, **slots, pool=pool, out=torch.empty(12, 4, 24)), pool.state, histories

    def exact(q, k, v, g, beta, z, norm_weight, conv_weight, conv_bias, state, history):
        rows = torch.cat([part.flatten(1) for part in (q, k, v)], dim=1)
        o, states, histories = torch.zeros_like(v), state.clone(), history.clone()
        for start, end, read, write in zip(bounds, bounds[1:], reads, writes, strict=False):
            if start == end:
                continue
            stream = torch.cat([history[read] * (read >= 0), rows[start:end].T], dim=1)
            y = silu(conv1d(stream, conv_weight[:, None], conv_bias, groups=160)).T[None]
            yq, yk, yv = LAYER.split_qkv(y)
            gates, before = (g[None, start:end], beta[None, start:end]), state[read] * (read >= 0)
            y, after = recurrence(l2norm(yq, 1e-6), l2norm(yk, 1e-6), yv, *gates, before[None])
            o[start:end] = l2norm(y[0], 24e-6) * 24**0.5 * norm_weight * silu(z[start:end])
            if write >= 0:
                states[write], histories[write] = after[0, -1], stream[:, -2:]
        return o, states, histories

    assert_same_gradients(ours, exact, x)
    with torch.no_grad():
        expected = ours(**x)
    for found, value in zip(ours(**x | {"v": x["v"].requires_grad_()}), expected, strict=True):
        assert_close(found.detach(), value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parent_ids": range(-1, 11)}, "parent_ids: a tree has no gradient"),
        ({"snapshot_at": [3]}, "snapshot_at: snapshots have no gradient"),
        ({"pool": LAYER.new_pool(1, torch.zeros(1), "int16")}, "state_in: a compact pool"),
        ({"slots": [5]}, r"read_slots: found \[5\]"),
        ({"write_slots": [0]}, "read_slots: expected it and write_slots"),
        ({"slots": [1, 1], "cu_seqlens": [0, 5, 12]}, "write_slots: found a slot twice"),
        ({"cu_seqlens": range(7)}, "state_in: found 5 slots"),
        ({"cu_seqlens": [0, 13]}, r"cu_seqlens\[1\]"),
        ({"z": torch.zeros(1, 4, 24)}, "z: found shape"),
        ({"norm_weight": torch.zeros(1)}, "norm_weight: found shape"),
        ({"conv_bias": torch.zeros(160).numpy()}, "conv_bias: found ndarray"),
    ],
)
def test_what_has_no_gradient_or_is_wrong_is_named_and_nothing_is_written(change, message):
    x = layer_operands()
    pool = gdnkit.Pool(x.pop("state"), x.pop("history"))
    before = pool.state.clone(), pool.history.clone()
    with pytest.raises((TypeError, ValueError), match=message):
        LAYER.run(**x | {"q": x["q"].requires_grad_(), "pool": pool} | change)
    assert torch.equal(pool.state, before[0]) and torch.equal(pool.history, before[1])


@pytest.mark.parametrize("side", ["state_in", "state_out"])
def test_slots_may_name_one_side_alone(side):
    plan, x, states = gdnkit.Plan(**SIZES), packed(5), torch.randn(3, 4, 16, 24)
    plain, tracked = states.clone(), states.clone()
    expected = plan.run(**x, **{side: plain}, slots=[2])
    x["v"].requires_grad_()
    assert_close(plan.run(**x, **{side: tracked}, slots=[2]).detach(), expected)
    assert_close(tracked.detach(), plain)


def test_the_other_calls_have_no_gradient():
    x = inputs()
    x["v"].requires_grad_()
    with pytest.raises(ValueError, match="v: requires a gradient"):
        gdnkit.Plan(**SIZES).verify(**x)
    with pytest.raises(ValueError, match="return_intermediate_states"):
        gdnkit.chunk_gated_delta_rule(**x, return_intermediate_states=True)
    in_place = {"initial_state": torch.zeros(2, 4, 16, 24), "inplace_final_state": True}
    with pytest.raises(ValueError, match="v: requires a gradient"):
        gdnkit.fused_recurrent_gated_delta_rule(**x, **in_place)
