"""PyTorch's tracers see a plan's calls and the fused layer."""

import copy
import io

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import gdnkit
from models import first_layer, new_cache, prompt, seeded_model
from oracle import assert_close, compiled, inputs

pytestmark = [pytest.mark.usefixtures("no_grad"), pytest.mark.filterwarnings("error:gdnkit")]

PLAN = gdnkit.Plan(
    key_heads=2,
    value_heads=4,
    key_dim=16,
    value_dim=24,
    scale=np.float32(0.3),
    conv_width=4,
    gated_norm=True,
)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def exported(function, *example):
    stored = io.BytesIO()
    torch.export.save(torch.export.export(Function(function), example), stored)
    return torch.export.load(stored).module()


TRACERS = {
    "compile": lambda function, *example: compiled(function),
    "export": exported,
    "make_fx": lambda function, *example: make_fx(function)(*example),
    "pre-dispatch": lambda function, *example: make_fx(function, pre_dispatch=True)(*example),
}


def operands(seed, length=6):
    """The tokens, the weights, and the arrays that a call may write."""
    tokens = [x[0] * seed for x in inputs(batch=1, length=length).values()]
    torch.manual_seed(seed)
    weights = torch.randn(160, 4), torch.randn(24)
    written = torch.randn(6, 4, 16, 24), torch.randn(6, 160, 3), torch.zeros(length, 4, 24)
    return *tokens, *weights, *written


def every_call(q, k, v, g, beta, conv_weight, norm_weight, state, history, out):
    pool = gdnkit.Pool(state, history)
    layer = {"conv_weight": conv_weight, "z": v, "norm_weight": norm_weight, "pool": pool}
    # The two empty sequences share a slot, which is allowed only in place.
    slots = {"cu_seqlens": [0, 2, 2, 2, 6], "slots": [1, 1, 1, 0], "max_seqlen": 4}
    snapshots = {"snapshots": pool, "snapshot_at": [3], "snapshot_slots": [5]}
    o = PLAN.run(q, k, v, g, beta, **layer, **slots, **snapshots)
    drafted, draft = PLAN.verify(q, k, v, g, beta, **layer, slots=[5], parent_ids=range(-1, 5))
    draft.commit([2])
    PLAN.write_state(pool, [4], PLAN.read_state(pool, [5]))
    parts = tuple(part.permute(1, 2, 0) for part in PLAN.split_qkv(conv_weight.T))
    convolved = PLAN.convolve(q, k, v, conv_weight=parts, pool=pool, slots=[2])
    PLAN.normalize(o, v, norm_weight, out=out)
    return o, drafted, *convolved, PLAN.normalize(v, o, norm_weight)


@pytest.mark.parametrize("tracer", [*TRACERS, pytest.param("inductor", marks=pytest.mark.slow)])
def test_every_call_of_a_plan(tracer):
    if tracer == "inductor":  # it puts updates back in place, which no other backend does
        graph = compiled(every_call, "inductor")
    else:
        graph = TRACERS[tracer](every_call, *operands(1))
    ours, theirs = operands(2), operands(2)
    torch.testing.assert_close((graph(*ours), ours), (every_call(*theirs), theirs), rtol=0, atol=0)


def test_one_graph_verifies_drafts_of_any_length():
    def step(q, k, v, g, beta, conv_weight, norm_weight, state, history, out):
        layer = {"conv_weight": conv_weight, "z": v, "norm_weight": norm_weight}
        pool = gdnkit.Pool(state[:1], history[:1])
        PLAN.verify(q, k, v, g, beta, **layer, pool=pool, out=out)[1].commit([1])

    graph = compiled(step, dynamic=True)
    for length, stance in (7, "default"), (33, "fail_on_recompile"):
        ours, theirs = operands(1, length), operands(1, length)
        with torch.compiler.set_stance(stance):
            graph(*ours)
        step(*theirs)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_what_a_graph_cannot_hold_is_refused():
    plan, x = gdnkit.Plan(key_heads=2, value_heads=4, key_dim=16, value_dim=24), inputs()
    pool = torch.zeros(3, 4, 16, 24)
    with pytest.raises(TypeError, match="state_out: found a NumPy array"):
        make_fx(lambda x: plan.run(**x, pool=np.zeros(pool.shape, np.float32)))(x)
    with pytest.raises(ValueError, match="read_slots"):
        compiled(lambda x: plan.run(**x, pool=pool, slots=[1.5, 2.5]), "eager")(x)
    assert not pool.any()


def test_a_graph_that_was_recorded_without_gradients_says_so():
    plan, x = gdnkit.Plan(key_heads=2, value_heads=4, key_dim=16, value_dim=24), inputs()
    graph = make_fx(lambda x: plan.run(**x) + x["v"])(x)
    x["v"].requires_grad_()
    with torch.enable_grad():
        with pytest.raises(ValueError, match="^v: requires a gradient"):
            make_fx(lambda x: plan.verify(**x)[0])(x)
        with pytest.raises(RuntimeError, match="gdnkit.run.* no autograd formula"):
            graph(x).sum().backward()


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("family", ["qwen3_next", "glm5_next"])
def test_a_switched_layer_on_other_inputs(family, tracer):
    layer, (x, y) = first_layer(seeded_model(family)), torch.randn(2, 2, 5, 48)
    expected = layer(y)
    gdnkit.accelerate(layer)
    found = TRACERS[tracer](layer, x)(y)
    assert_close(found, expected)
    assert torch.equal(found, layer(y))


def test_an_exported_layer_takes_any_length():
    layer, y = first_layer(seeded_model("qwen3_5")), torch.randn(2, 70, 48)
    gdnkit.accelerate(layer)
    length = [{1: torch.export.Dim.DYNAMIC}]
    program = torch.export.export(layer, (torch.randn(2, 5, 48),), dynamic_shapes=length)
    assert "gdnkit.run" in str(program.graph)
    assert torch.equal(program.module()(y), layer(y))


def test_a_compiled_model_makes_its_cache_and_decodes_from_any_in_one_graph():
    model, tokens = seeded_model("qwen3_5"), prompt(2, 8)
    model.model.layers[2].linear_attn.norm.variance_epsilon = 0.1  # so that the plans differ
    expected = model(tokens).logits
    gdnkit.accelerate(model)
    graph = compiled(model, "eager")
    for stance in "default", "fail_on_recompile":
        with torch.compiler.set_stance(stance):
            first = graph(tokens[:, :7])
            second = graph(tokens[:, 7:], past_key_values=first.past_key_values)
        assert_close(torch.cat([first.logits, second.logits], dim=1), expected, 2e-5)


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_one_graph_serves_every_layer(backend):
    model, x = seeded_model("qwen3_5"), torch.randn(2, 5, 48)
    gdnkit.accelerate(model)
    graph = compiled(lambda layer, x: layer(x), backend, dynamic=True)
    for index, stance in (0, "default"), (2, "fail_on_recompile"):
        layer = model.model.layers[index].linear_attn
        with torch.compiler.set_stance(stance):
            assert_close(graph(layer, x), layer(x))


def test_a_compiled_layer_leaves_a_weight_of_another_type_to_transformers():
    layer, x = first_layer(seeded_model("qwen3_5")), torch.randn(1, 2, 48)
    layer.A_log.data = layer.A_log.double()
    expected = layer(x)
    gdnkit.accelerate(layer)
    with pytest.warns(UserWarning, match="A_log: found dtype"):
        assert_close(torch.compile(layer, backend="eager")(x), expected)


def test_a_compiled_layer_updates_its_cache_and_takes_packed_samples():
    model, x = seeded_model("kimi_linear"), torch.randn(1, 9, 48)
    layer, marks = first_layer(model), {"seq_idx": torch.tensor([[0, 0, 1, 1, 1, 1, 1]])}
    gdnkit.accelerate(layer)

    def converse(layer):
        cache = new_cache(model)
        return layer(x[:, :7], cache, **marks), layer(x[:, 7:8], cache), layer(x[:, 8:], cache)

    torch.testing.assert_close(converse(compiled(layer)), converse(layer), rtol=0, atol=0)


def test_a_compiled_layer_notices_what_changes_later():
    layer, x = first_layer(seeded_model("qwen3_5")), torch.randn(1, 2, 48)
    twin = copy.deepcopy(layer)
    gdnkit.accelerate(layer)
    graph = compiled(layer, "eager")
    graph(x)
    layer.norm.variance_epsilon = twin.norm.variance_epsilon = 0.1
    assert_close(graph(x), twin(x))

    class Other(type(layer.norm)):
        def forward(self, x, gate):
            return x * gate

    layer.norm = twin.norm = Other(24)
    with pytest.warns(UserWarning, match="gdnkit .*Other"):
        assert_close(graph(x), twin(x))
