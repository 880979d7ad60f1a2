"""As much of the vLLM plug-in as needs no vLLM. tests/vllm has the rest."""

import importlib.metadata
import subprocess
import sys
from types import SimpleNamespace as Fields

import pytest
import torch

import gdnkit
from gdnkit._vllm import support
from gdnkit._vllm.step import Cache, Layer, Step, Tokens, step_of
from oracle import assert_close

(ENTRY_POINT,) = importlib.metadata.entry_points(group="vllm.general_plugins", name="gdnkit")
NO_DRAFTS = {"num_prefills": 0, "num_decodes": 0} | dict.fromkeys(
    ["spec_sequence_masks", "spec_token_indx", "non_spec_token_indx"]
)


def platform(name):
    return Fields(
        device_name=name, is_cpu=lambda: name == "cpu", is_cuda_alike=lambda: name == "cuda"
    )


@pytest.fixture
def register(monkeypatch):
    """Runs the entry point beside a vLLM that has nothing but a version and a platform."""

    def register(version="0.35.0", device="cpu"):
        monkeypatch.setitem(sys.modules, "vllm", Fields(__version__=version))
        monkeypatch.setitem(
            sys.modules, "vllm.platforms", Fields(current_platform=platform(device))
        )
        ENTRY_POINT.load()()

    support.tell.cache_clear()
    monkeypatch.setenv("GDNKIT_VLLM", "1")
    return register


@pytest.mark.parametrize("switch", ["", "0"])
def test_imports_nothing_when_it_is_off(switch, monkeypatch):
    monkeypatch.setenv("GDNKIT_VLLM", switch)
    program = f"""import os, sys
import {ENTRY_POINT.module} as plugin
before = set(sys.modules)
plugin.{ENTRY_POINT.attr}()
assert set(sys.modules) == before and not {{"gdnkit", "numpy"}} & before"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("variable", ["GDNKIT_VLLM", "GDNKIT_VLLM_PRECISION", "GDNKIT_VLLM_STATES"])
def test_a_bad_setting_is_named(variable, register, monkeypatch):
    monkeypatch.setenv(variable, "yes")
    with pytest.raises(ValueError, match=f"{variable}: found 'yes', expected"):
        register()


@pytest.mark.parametrize(
    ("version", "device", "reason"),
    [
        ("0.35.1", "cpu", "found vLLM 0.35.1, expected 0.35.0"),
        ("0.35.0rc1", "cuda", "found vLLM 0.35.0rc1, expected 0.35.0"),
        ("0.35.0+xpu", "xpu", "there are no kernels for the platform 'xpu'"),
    ],
)
def test_an_unknown_engine_is_left_alone_with_one_line(version, device, reason, register, caplog):
    register(version, device)
    register(version, device)
    assert caplog.messages == [f"gdnkit: keeping vLLM's own layer: {reason}"]


@pytest.mark.parametrize(("version", "device"), [("0.35.0+cpu", "cpu"), ("0.35.0", "cuda")])
def test_every_build_of_the_release_is_known(version, device):
    assert support.engine_obstacle(version, platform(device)) is None


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"cache_config": Fields(use_replayssm=True)}, "--use-replayssm"),
        ({"mamba_config": Fields(enable_stochastic_rounding=True)}, "stochastic-rounding"),
        ({"lora_config": object()}, "--enable-lora"),
        ({"additional_config": object()}, "additional_config"),
    ],
)
def test_configurations_that_keep_vllms_layer(change, reason):
    usual = {
        "cache_config": Fields(use_replayssm=False),
        "mamba_config": Fields(enable_stochastic_rounding=False),
        "lora_config": None,
        "additional_config": {},
    }
    assert support.config_obstacle(Fields(**usual)) is None
    assert reason in support.config_obstacle(Fields(**usual | change))


def test_only_reproducible_needs_exact_caches():
    bf16, fp16, fp32 = torch.bfloat16, torch.float16, torch.float32
    assert support.cache_obstacle("precise", fp32, fp16, bf16) is None
    assert support.cache_obstacle("reproducible", bf16, bf16, fp32) is None
    assert support.cache_obstacle("reproducible", bf16, fp32, fp32) is None
    assert "--mamba-cache-dtype" in support.cache_obstacle("reproducible", bf16, fp16, fp32)
    assert "--mamba-ssm-cache-dtype" in support.cache_obstacle("reproducible", bf16, bf16, bf16)


def test_int16_states_are_not_reproducible(register, monkeypatch):
    monkeypatch.setenv("GDNKIT_VLLM_PRECISION", "reproducible")
    monkeypatch.setenv("GDNKIT_VLLM_STATES", "int16")
    with pytest.raises(ValueError, match="GDNKIT_VLLM_STATES: found 'int16', expected plain"):
        register()


def test_int16_states_take_the_room_of_fp32_ones_and_stay_in_the_engine():
    plan = gdnkit.Plan(key_heads=1, value_heads=1, key_dim=128, value_dim=128)
    alone, connected = Fields(kv_transfer_config=None), Fields(kv_transfer_config=object())
    assert 2 * 128 * 128 < support.compact_bytes(plan, alone, torch.float32) <= 4 * 128 * 128
    with pytest.raises(ValueError, match="bfloat16 state has 32768"):
        support.compact_bytes(plan, alone, torch.bfloat16)
    with pytest.raises(ValueError, match="KV connector"):
        support.compact_bytes(plan, connected, torch.float32)


def test_steps_with_padding_and_rejected_drafts_equal_one_pass():
    torch.manual_seed(0)
    sizes = {"key_heads": 1, "value_heads": 2, "key_dim": 4, "value_dim": 4}
    plan = gdnkit.Plan(**sizes, qk_l2norm=True, conv_width=4, gated_norm=True)
    layer = Layer(plan, {"conv_weight": torch.randn(16, 4), "norm_weight": torch.ones(4)})
    cache = Cache(plan, torch.full((6, 2, 4, 4), torch.nan), torch.full((6, 5, 16), torch.nan))
    tokens = Tokens(
        torch.randn(12, 16), -torch.rand(12, 2), torch.rand(12, 2), torch.randn(12, 2, 4)
    )
    expected = layer.run(tokens, None)

    def step(rows, **metadata):
        """With a padding token and an empty sequence."""
        out = torch.ones(len(rows) + 1, 2, 4)
        fields = {name: torch.tensor(value) for name, value in metadata.items()}
        fields = NO_DRAFTS | fields
        Step(Fields(**fields), 4).run(layer, cache, Tokens(*(x[[*rows, 0]] for x in tokens)), out)
        assert not out[-1].any()
        return out[:-1]

    def plain(rows, **metadata):
        bounds = [0, len(rows), len(rows)]
        slots = [3, 2, 4]  # the rows after the request's are stale
        return step(
            rows, non_spec_query_start_loc=bounds, non_spec_state_indices_tensor=slots, **metadata
        )

    def drafts(rows, accepted_before):
        return step(
            rows,
            spec_sequence_masks=[True, False],
            spec_query_start_loc=[0, len(rows), len(rows)],
            spec_state_indices_tensor=[[3, 1, 5], [0, 0, 0]],
            num_accepted_tokens=[accepted_before, 1],
        )

    outputs = [
        plain([0, 1], num_prefills=1, has_initial_state=[False, False]),
        plain([2, 3], num_prefills=1, has_initial_state=[True, False]),
        plain([4]),
        drafts([5, 6, 0], 1)[:2],
        drafts([7, 8, 9], 2),
        drafts([10, 0], 3)[:1],
        drafts([11], 1),
    ]
    assert_close(torch.cat(outputs), expected)
    assert cache.pool.state[[0, 2, 4]].isnan().all() and cache.histories[[0, 2, 4]].isnan().all()


def test_layers_share_a_step_within_a_pass_only():
    indices = torch.tensor([0, 1])
    metadata = Fields(
        **NO_DRAFTS, non_spec_query_start_loc=indices, non_spec_state_indices_tensor=indices
    )
    first, second, next_first, next_second = (step_of(metadata, name, 4) for name in "abab")
    assert first is second is not next_first is next_second
