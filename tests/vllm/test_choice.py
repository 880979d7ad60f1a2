"""When vLLM keeps its own layer, and what the plug-in tells vLLM when it does not."""

import logging
from unittest import mock

import pytest
import torch
from vllm.model_executor.custom_op import op_registry_oot
from vllm.model_executor.layers.layernorm import RMSNormGated
from vllm.model_executor.layers.mamba.gdn.kimi_gdn_linear_attn import KimiGatedDeltaNetAttention
from vllm.model_executor.layers.mamba.gdn.qwen_gdn_linear_attn import QwenGatedDeltaNetAttention

from checkpoints import STOCK_HEADS
from server import Part

QWEN = "QwenGatedDeltaNetAttention"
STOCK_OPERATOR = "vllm::qwen_gdn_attention_core"


@pytest.fixture
def warnings(monkeypatch):
    """Seen through a filter, since vLLM's setup of logging drops handlers."""
    records = []
    monkeypatch.setattr(logging.getLogger("vllm.gdnkit"), "filters", [records.append])
    return lambda: [each.getMessage() for each in records if each.levelno == logging.WARNING]


def assert_kept(server, warnings, reason):
    assert getattr(server.layer, "plan", None) is None
    (line,) = warnings()  # for two layers or more
    assert line.startswith("gdnkit: keeping vLLM's own layer: ") and reason in line
    assert "gdnkit" not in server.config.additional_config


def round_stochastically(config):
    config.mamba_config.enable_stochastic_rounding = True


def test_a_kept_layer_gives_vllms_bits(serve, warnings, monkeypatch):
    def outputs(server):
        torch.manual_seed(0)
        server.pages.zero_()
        request = server.new_request()
        return torch.cat([server.step([Part(request, length)]) for length in (30, 1)])

    kept, _ = serve("qwen3_5", STOCK_HEADS, round_stochastically, dtype="bfloat16")
    assert_kept(kept, warnings, "--enable-mamba-cache-stochastic-rounding")
    fused, _ = serve("qwen3_5", STOCK_HEADS, dtype="bfloat16")
    monkeypatch.delitem(op_registry_oot, QWEN)
    stock, _ = serve("qwen3_5", STOCK_HEADS, dtype="bfloat16")
    assert type(stock.layer) is QwenGatedDeltaNetAttention
    assert torch.equal(outputs(kept), outputs(stock))
    assert not torch.equal(outputs(fused), outputs(stock))


@pytest.mark.parametrize(
    ("family", "stock", "method", "arguments"),
    [
        ("qwen3_5", QwenGatedDeltaNetAttention, "forward_cuda", 2),
        ("kimi_linear", KimiGatedDeltaNetAttention, "_forward", 5),
        ("kimi_linear", KimiGatedDeltaNetAttention, "get_cache_checkpoint_alignment", 0),
    ],
)
def test_a_kept_layer_reaches_vllms_gpu_code(family, stock, method, arguments, serve):
    server, _ = serve(family, adjust=round_stochastically)
    with mock.patch.object(stock, method) as original:
        getattr(server.layer, method)(*range(arguments))
    original.assert_called_once_with(*range(arguments))


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [
        ({"linear_value_head_dim": 520}, "value_dim"),
        ({"linear_conv_kernel_dim": 17}, "conv_width"),
    ],
)
def test_sizes_that_the_library_refuses(sizes, reason, serve, warnings):
    assert_kept(serve("qwen3_5", sizes)[0], warnings, reason)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [("activation", "gelu", "hidden_act 'gelu'"), ("beta_scale", 2.0, "linear_allow_neg_eigval")],
)
def test_layers_that_compute_something_else(name, value, reason, serve, warnings, monkeypatch):
    """Set afterwards, since vLLM's models refuse them on a CPU."""
    original = QwenGatedDeltaNetAttention.__init__

    def changed(layer, *args, **kwargs):
        original(layer, *args, **kwargs)
        setattr(layer, name, value)

    monkeypatch.setattr(QwenGatedDeltaNetAttention, "__init__", changed)
    assert_kept(serve("qwen3_5")[0], warnings, reason)


def test_reproducible_with_16_bit_states(serve, warnings, monkeypatch):
    def halve(config):
        config.cache_config.mamba_ssm_cache_dtype = "bfloat16"

    monkeypatch.setenv("GDNKIT_VLLM_PRECISION", "reproducible")
    assert_kept(serve("qwen3_5", adjust=halve)[0], warnings, "--mamba-ssm-cache-dtype float32")


def test_int16_states_that_do_not_fit(serve, warnings, monkeypatch):
    monkeypatch.setenv("GDNKIT_VLLM_STATES", "int16")
    assert_kept(serve("qwen3_5")[0], warnings, "GDNKIT_VLLM_STATES=int16 needs")


def test_another_plugins_norm(serve, warnings, monkeypatch):
    monkeypatch.setitem(op_registry_oot, "RMSNormGated", type("Theirs", (RMSNormGated,), {}))
    assert_kept(serve("qwen3_5")[0], warnings, "replaced its norm with Theirs")


def test_another_plugins_layer(serve, warnings, monkeypatch):
    from gdnkit._vllm import install

    monkeypatch.setitem(op_registry_oot, QWEN, type("Theirs", (QwenGatedDeltaNetAttention,), {}))
    install()
    assert_kept(serve("qwen3_5")[0], warnings, "Theirs is not a layer that gdnkit knows")


def test_the_scheduler_is_left_to_cut_prompts_for_the_prefix_cache(serve):
    layer = serve("kimi_linear")[0].layer
    assert KimiGatedDeltaNetAttention.get_cache_checkpoint_alignment(layer) is not None
    assert layer.get_cache_checkpoint_alignment() is None


@pytest.mark.parametrize(
    ("before", "added"), [([STOCK_OPERATOR], ["vllm::gdnkit_layer"]), ([], [])]
)
def test_piecewise_graphs_are_split_where_vllms_would_be(before, added, serve):
    def split_at(config):
        config.compilation_config.splitting_ops = before.copy()

    server, _ = serve("qwen3_5", adjust=split_at)
    assert server.config.compilation_config.splitting_ops == before + added
    assert torch.ops.vllm.gdnkit_layer.default.name() == "vllm::gdnkit_layer"
