"""Whatever is done to a switched model, it gives the unswitched model's results."""

import copy
import functools
import sys

import accelerate
import peft
import pytest
import torch
import transformers
from accelerate import hooks
from torch.autograd import forward_ad
from torch.nn.utils import parametrize
from torch.testing._internal.two_tensor import TwoTensor

import gdnkit
from models import first_layer, new_cache, prompt, seeded_model
from oracle import assert_close, error

pytestmark = pytest.mark.filterwarnings("error:gdnkit")


def with_one_warning(reason, call):
    """Calls twice, and returns the second result."""
    with pytest.warns(UserWarning, match=f"gdnkit .*{reason}") as caught:
        call()
        result = call()
    assert sum("gdnkit" in str(warning.message) for warning in caught) == 1
    return result


def changed(function):
    """It passes for the function itself, and gives other numbers."""

    @functools.wraps(function, updated=())
    def wrapper(*arguments, **keywords):
        result = function(*arguments, **keywords)
        return (result[0] + 1, *result[1:]) if isinstance(result, tuple) else result + 1

    return wrapper


def wrap(patch, owner, name):
    patch.setattr(owner, name, changed(getattr(owner, name)))


def home(layer):
    return sys.modules[type(layer).__module__]


class Doubling(hooks.ModelHook):
    def post_forward(self, module, output):
        return 2 * output


def subclass(module):
    module.__class__ = type("Mine", (type(module),), {"forward": changed(type(module).forward)})


# The family, what the warning says, and the change.
CHANGES = {
    "layer-forward": ("qwen3_5", "forward", lambda m, p: wrap(p, type(m), "forward")),
    "method": ("qwen3_next", "ordering", lambda m, p: wrap(p, m, "fix_query_key_value_ordering")),
    "activation": ("qwen3_5", "gelu", lambda m, p: p.setattr(m, "activation", "gelu")),
    "norm-activation": ("qwen3_5", "relu", lambda m, p: p.setattr(m.norm, "activation", "relu")),
    "norm-subclass": ("qwen3_5", "norm is a Mine", lambda m, p: subclass(m.norm)),
    "norm-instance": ("qwen3_5", "norm has been", lambda m, p: wrap(p, m.norm, "forward")),
    "norm-borrowed": (
        "qwen3_5",
        "norm has been",
        lambda m, p: p.setattr(m.norm, "forward", type(m.norm)(24).forward),
    ),
    "silu": (
        "qwen3_5",
        "silu has been",
        lambda m, p: p.setattr(home(m), "ACT2FN", type(home(m).ACT2FN)(silu=torch.nn.Tanh)),
    ),
    "norm-class": ("olmo_hybrid", "o_norm has", lambda m, p: wrap(p, type(m.o_norm), "forward")),
    "norm-hook": (
        "qwen3_5",
        "hook on its norm",
        lambda m, p: m.norm.register_forward_hook(lambda module, x, y: 2 * y),
    ),
    "norm-parametrized": (
        "qwen3_5",
        "Parametrized",
        lambda m, p: parametrize.register_parametrization(m.norm, "weight", torch.nn.Tanh()),
    ),
    "norm-accelerate": (
        "qwen3_5",
        "accelerate package",
        lambda m, p: hooks.add_hook_to_module(m.norm, hooks.SequentialHook(Doubling())),
    ),
    "gate-instance": ("kimi_linear", "forget_gate", lambda m, p: wrap(p, m.forget_gate, "forward")),
    "gate-hook": (
        "kimi_linear",
        "hook on its forget_gate",
        lambda m, p: m.forget_gate.register_forward_pre_hook(lambda module, x: 2 * x[0]),
    ),
    "rule": ("qwen3_5", "chunk", lambda m, p: wrap(p, home(m), "torch_chunk_gated_delta_rule")),
    "convolution": ("kimi_linear", "conv1d_fn", lambda m, p: wrap(p, home(m), "causal_conv1d_fn")),
    "l2norm": (
        "qwen3_5",
        "l2norm",
        lambda m, p: p.setattr(home(m), "l2norm", functools.partial(lambda x, **_: x)),
    ),
}


@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("switch_first", [True, False])
def test_a_bypassed_part_that_has_changed(name, switch_first, monkeypatch):
    family, reason, change = CHANGES[name]
    if name == "activation" and not switch_first:
        pytest.skip("accelerate refuses it")
    layer, x = first_layer(seeded_model(family)), torch.randn(2, 5, 48)
    before = layer(x)
    if switch_first:
        switched = gdnkit.accelerate(layer)
        layer(x)
    change(layer, monkeypatch)
    if not switch_first:
        switched = gdnkit.accelerate(layer)
    found = with_one_warning(reason, lambda: layer(x))
    switched.undo()
    assert torch.equal(found, layer(x)) and error(found, before) > 1e-3


@pytest.mark.usefixtures("no_grad")
def test_the_fused_layer_returns_when_the_change_is_undone(monkeypatch):
    layer, x = first_layer(seeded_model("qwen3_5")), torch.randn(2, 5, 48)
    original = layer(x)
    wrap(monkeypatch, home(layer), "l2norm")
    gdnkit.accelerate(layer)
    with_one_warning("l2norm", lambda: layer(x))
    monkeypatch.undo()
    assert 0 < error(layer(x), original) < 1e-5


@pytest.mark.usefixtures("no_grad")
def test_a_forward_set_by_someone_else_runs_and_is_kept():
    layer = first_layer(seeded_model("qwen3_5"))
    layer.forward = patched = lambda x, cache_params: cache_params
    with gdnkit.accelerate(layer):
        assert (
            with_one_warning("forward", lambda: layer(torch.zeros(1, 1, 48), cache_params=7)) == 7
        )
    assert layer.forward is patched


@pytest.mark.usefixtures("no_grad")
def test_a_layer_whose_class_has_changed():
    layer, x = first_layer(seeded_model("qwen3_5")), torch.randn(2, 5, 48)
    expected = layer(x) + 1
    gdnkit.accelerate(layer)
    subclass(layer)
    assert torch.equal(with_one_warning("Mine", lambda: layer(x)), expected)


@pytest.mark.usefixtures("no_grad")
def test_a_hook_on_all_modules_sees_the_norm():
    layer, seen = first_layer(seeded_model("qwen3_5")), []
    gdnkit.accelerate(layer)
    with torch.nn.modules.module.register_module_forward_hook(lambda m, x, y: seen.append(m)):
        with_one_warning("all modules", lambda: layer(torch.randn(1, 5, 48)))
    assert layer.norm in seen


@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("switch_first", [True, False])
def test_layer_norm_tuning(switch_first):
    model, tokens = seeded_model("qwen3_5"), prompt(1, 9)
    switched = gdnkit.accelerate(model) if switch_first else None
    model = peft.get_peft_model(model, peft.LNTuningConfig(target_modules=["linear_attn.norm"]))
    for name, parameter in model.named_parameters():
        if "ln_tuning" in name:
            parameter *= 1.5
    with switched or gdnkit.accelerate(model):
        found = with_one_warning("LNTuningLayer", lambda: model(tokens).logits)
    assert torch.equal(found, model(tokens).logits)


@pytest.mark.usefixtures("no_grad")
def test_lora_on_the_projections_stays_fused():
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    model, tokens = peft.get_peft_model(seeded_model("kimi_linear"), config), prompt(1, 9)
    expected = model(tokens).logits
    gdnkit.accelerate(model)
    assert 0 < error(model(tokens).logits, expected) < 2e-5


@pytest.fixture
def frozen():
    """A model, and its first layer switched and unswitched."""
    model = seeded_model("qwen3_5").requires_grad_(False)
    ours = copy.deepcopy(first_layer(model))
    gdnkit.accelerate(ours)
    return model, ours, first_layer(model)


def test_the_gradient_of_what_a_hook_adds_to_a_projection(frozen):
    x, steering = torch.randn(1, 5, 48), torch.zeros(4, requires_grad=True)

    def gradient(layer):
        with layer.in_proj_b.register_forward_hook(lambda module, x, y: y + steering):
            return torch.autograd.grad(layer(x).sum(), steering)[0]

    assert_close(gradient(frozen[1]), gradient(frozen[2]))


def test_a_backward_hook_on_the_norm(frozen):
    x = torch.randn(1, 5, 48, requires_grad=True)
    frozen[1].norm.register_full_backward_hook(
        lambda module, given, _: (0 * given[0], 0 * given[1])
    )
    y = with_one_warning("hook on its norm", lambda: frozen[1](x))
    assert not torch.autograd.grad(y.sum(), x)[0].any()


def test_training_on_a_gpu_is_left_to_transformers(frozen, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    x = torch.randn(1, 5, 48, requires_grad=True)
    assert torch.equal(with_one_warning("on a GPU", lambda: frozen[1](x)), frozen[2](x))


def test_a_projection_that_the_library_refuses(frozen):
    x = torch.randn(1, 5, 48)
    for layer in frozen[1:]:
        layer.in_proj_a.register_forward_hook(lambda module, x, y: y.double())
    assert torch.equal(with_one_warning("g: found dtype", lambda: frozen[1](x)), frozen[2](x))


class Halving(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        return result / 2 if function is torch.conv1d else result


def halved(layer, x):
    with Halving():
        return layer(x)


def test_a_replica_has_its_own_weights(frozen):
    x, replicas = torch.randn(1, 5, 48), [m._replicate_for_data_parallel() for m in frozen[1:]]
    for replica in replicas:
        replica.A_log = replica.dt_bias = torch.zeros(4)
    assert 0 < error(replicas[0](x), replicas[1](x)) < 1e-5


def tangent(layer, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x))).tangent


@pytest.mark.parametrize(
    ("reason", "call"),
    [
        ("forward-mode", tangent),
        ("Halving", halved),
        ("torch.func", lambda layer, x: torch.func.vmap(layer)(x[:, None])),
        ("float64", lambda layer, x: layer.double()(x.double())),
        ("TwoTensor", lambda layer, x: layer(TwoTensor(x, 2 * x)).b),
        ("given scale", lambda layer, x: layer(x, scale=2.0)),
    ],
)
def test_a_call_that_the_library_cannot_serve(frozen, reason, call):
    x = torch.randn(2, 5, 48)
    assert torch.equal(with_one_warning(reason, lambda: call(frozen[1], x)), call(frozen[2], x))


@pytest.mark.parametrize("flag", ["torch.onnx.is_in_onnx_export", "torch.jit.is_tracing"])
def test_a_graph_for_another_runtime_has_the_original_code(frozen, flag, monkeypatch):
    monkeypatch.setattr(flag, lambda: True)
    with pytest.warns(UserWarning, match="gdnkit .*ONNX"):
        graph = torch.fx.experimental.proxy_tensor.make_fx(frozen[1])(torch.randn(1, 2, 48))
    assert "gdnkit" not in graph.code


def test_a_cache_that_does_more_than_keep_states(frozen):
    model, ours, theirs = frozen

    class Forgetful(transformers.DynamicCache):
        def update_recurrent_state(self, states, *arguments, **keywords):
            return super().update_recurrent_state(states / 2, *arguments, **keywords)

    def decode(layer, x):
        cache = Forgetful(config=model.config)
        return [layer(token, cache) for token in x.split(1, dim=1)][-1]

    x = torch.randn(1, 3, 48)
    assert torch.equal(with_one_warning("Forgetful", lambda: decode(ours, x)), decode(theirs, x))


def test_a_cache_that_does_not_fit_fails_as_it_would_unswitched(frozen):
    model, ours, _ = frozen
    larger, x = new_cache(model), torch.randn(2, 1, 48)
    ours(x, larger)
    for reason, cache in ("each row", larger), ("this dict", {}):
        with pytest.warns(UserWarning, match=reason), pytest.raises((RuntimeError, AttributeError)):
            ours(x[:1], cache)


@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("family", ["qwen3_5", "kimi_linear"])
@pytest.mark.parametrize("switch_first", [True, False])
def test_an_offloaded_model_is_fused(family, switch_first):
    model, tokens = seeded_model(family), prompt(1, 9)
    original = model(tokens).logits
    with gdnkit.accelerate(model):
        fused = model(tokens).logits
    switched = gdnkit.accelerate(model) if switch_first else None
    accelerate.cpu_offload(model, "cpu")
    with switched or gdnkit.accelerate(model):
        assert torch.equal(model(tokens).logits, fused)
        assert all(parameter.is_meta for parameter in model.parameters())
    assert torch.equal(model(tokens).logits, original)
    with gdnkit.accelerate(model):
        hooks.remove_hook_from_submodules(model)
        assert torch.equal(model(tokens).logits, fused)
    assert torch.equal(model(tokens).logits, original)


@pytest.mark.usefixtures("no_grad")
def test_a_model_with_one_layer_on_disk(tmp_path):
    seeded_model("qwen3_5").save_pretrained(tmp_path)
    names = "lm_head", "model.embed_tokens", "model.norm", "model.layers.0", "model.layers.1"
    places = dict.fromkeys(names, "cpu") | {"model.layers.2": "disk"}
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, device_map=places, offload_folder=tmp_path / "offload"
    )
    assert model.model.layers[2].linear_attn.norm.weight.is_meta
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    expected = torch.stack(model.generate(prompt(1, 9), **options).logits)
    gdnkit.accelerate(model)
    found = torch.stack(model.generate(prompt(1, 9), **options).logits)
    assert_close(found, expected, 2e-5)
    assert not torch.equal(found, expected)
