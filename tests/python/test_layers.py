"""The one-call layer against the layer classes of transformers."""

import copy
import itertools

import pytest
import torch

import gdnkit
from gdnkit._transformers.families import family_of
from models import FAMILIES, LAYOUTS, first_layer, needs_transformers, new_cache, seeded_model
from oracle import CPU_KERNELS, MATRIX_KERNELS, assert_close, error

pytestmark = [pytest.mark.usefixtures("no_grad"), pytest.mark.filterwarnings("error:gdnkit")]


@pytest.mark.parametrize(
    ("family", "kernel"), [*itertools.product(LAYOUTS, CPU_KERNELS), *((f, None) for f in FAMILIES)]
)
def test_outputs_states_and_histories(family, kernel):
    # Up to transformers 5.20, OLMo asks the cache's last such layer whether it has a state.
    model = seeded_model(family, layer_types=["linear_attention"] + ["full_attention"] * 2)
    theirs = first_layer(model)
    ours = copy.deepcopy(theirs)
    gdnkit.accelerate(ours, kernel=kernel)
    their_cache, our_cache = (new_cache(model) for _ in range(2))
    for length in 2, 1, 70, 1, 1, 3:
        x = torch.randn(2, length, 48)
        assert_close(ours(x, our_cache), theirs(x, their_cache))
        found, expected = our_cache.layers[0], their_cache.layers[0]
        assert_close(found.recurrent_states[0], expected.recurrent_states[0])
        assert_close(found.conv_states[0][..., 1:], expected.conv_states[0][..., 1:])
        assert len({int(getattr(e, "cumulative_length_linear", 0)) for e in (found, expected)}) == 1
    assert_close(ours(x), theirs(x))


@pytest.mark.parametrize("family", LAYOUTS)
@pytest.mark.parametrize("kernel", [None, *MATRIX_KERNELS])
def test_fast_stays_within_its_bound(family, kernel):
    layer, x = first_layer(seeded_model(family)), torch.randn(2, 70, 48)
    expected = layer(x)
    gdnkit.accelerate(layer, kernel=kernel, precision="fast")
    assert_close(layer(x), expected, 2e-2)


@pytest.mark.parametrize("family", LAYOUTS)
def test_the_call_takes_views_of_the_projections(family):
    layer, projected = first_layer(seeded_model(family)), []
    for module in layer.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(lambda module, x, output: projected.append(output))
    views = family_of(layer).project(layer, torch.randn(2, 5, 48))
    storages = {output.untyped_storage().data_ptr() for output in projected}
    assert all(view.untyped_storage().data_ptr() in storages for view in views)


@pytest.mark.parametrize("family", FAMILIES)
def test_dropout_in_the_projections_draws_what_it_would_unswitched(family):
    layer, x = first_layer(seeded_model(family)), torch.randn(2, 5, 48)
    for module in layer.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_hook(lambda module, x, y: torch.nn.functional.dropout(y))
    torch.manual_seed(0)
    expected = layer(x)
    gdnkit.accelerate(layer)
    torch.manual_seed(0)
    assert_close(layer(x), expected)


@pytest.mark.parametrize(
    ("family", "path", "value"),
    [
        ("qwen3_5", "norm.variance_epsilon", 0.1),
        ("qwen3_5", "norm.activation", "sigmoid"),
        ("kimi_linear", "o_norm.activation", "swish"),
        ("olmo_hybrid", "allow_neg_eigval", False),
        ("glm5_next", "forget_gate.safe_gate_lower_bound", None),
        ("bailing_hybrid", "forget_gate.safe_gate", False),
        ("bailing_hybrid", "forget_gate.lower_bound", -3.0),
    ],
)
def test_an_option_that_changes_after_the_switch_is_followed(family, path, value):
    layer, x = first_layer(seeded_model(family)), torch.randn(2, 5, 48)
    with gdnkit.accelerate(layer):
        before = layer(x)
        part, _, name = path.rpartition(".")
        setattr(layer.get_submodule(part), name, value)
        after = layer(x)
    assert_close(after, layer(x))
    assert error(before, after) > 1e-3


@pytest.mark.parametrize("width", [1, 2, 6])
def test_other_convolutions(width):
    model = seeded_model("qwen3_5", linear_conv_kernel_dim=width)
    layer, x = first_layer(model), torch.randn(1, 9, 48)
    layer.conv1d.bias = torch.nn.Parameter(torch.randn(layer.conv_dim))
    expected, cache = layer(x), new_cache(model)
    gdnkit.accelerate(layer)
    assert_close(torch.cat([layer(part, cache) for part in x.split([2, 1, 6], 1)], 1), expected)


@needs_transformers((5, 25))
@pytest.mark.parametrize("family", LAYOUTS)
@pytest.mark.parametrize("keep", [2, 5])
def test_a_recording_cache_rolls_back(family, keep):
    model = seeded_model(family)
    layer, x = first_layer(model), torch.randn(2, 12, 48)
    expected = layer(x)
    gdnkit.accelerate(layer)
    cache = new_cache(model)
    cache.activate_past_recording(recurrent_states_to_keep=keep)
    layer(x[:, :2], cache)
    cache.layers[0].crop(0)
    layer(torch.cat([x[:, 2:5], torch.randn(2, 2, 48)], dim=1), cache)
    cache.layers[0].crop(-2)
    assert_close(layer(x[:, 5:], cache), expected[:, 5:])


def test_left_padding_stays_out_of_the_state():
    """One head of 128 with q = k = e1, beta = 0.5 and no decay: mask 0, 1 and v = 100, 2."""
    sizes = {f"linear_num_{kind}_heads": 1 for kind in ("key", "value")}
    sizes |= {f"linear_{kind}_head_dim": 128 for kind in ("key", "value")}
    model = seeded_model("qwen3_5", **sizes)
    layer = first_layer(model)
    for parameter in layer.parameters():
        parameter.zero_()
    layer.A_log.fill_(-100)
    # Inputs of 50 and more pass SiLU unchanged, so q, k and v are all 50 times too large.
    layer.in_proj_qkv.weight[[0, 128, 256], 0] = 50
    layer.conv1d.weight[:, :, -1] = 1
    x = torch.zeros(1, 2, 48)
    x[0, :, 0] = torch.tensor([100, 2])

    gdnkit.accelerate(model)
    cache = new_cache(model)
    layer(x, cache, torch.tensor([[0, 1]]))
    # The norm hides the size of o, but with q = e1 the last o is this element of the state.
    assert cache.layers[0].recurrent_states[0][0, 0, 0, 0] / 50 == pytest.approx(1)
