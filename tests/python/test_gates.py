"""The gates on their own agree with those inside the kernels."""

import numpy as np
import pytest
import torch

import gdnkit
from oracle import assert_close, inputs


@pytest.mark.parametrize("kind", [torch.Tensor.numpy, torch.Tensor.detach])
@pytest.mark.parametrize(
    ("kda", "shapes", "options"),
    [
        (False, {"A_log": [4]}, {}),
        (False, {"A_log": [4], "dt_bias": [4]}, {}),
        (True, {"A_log": [1, 1, 4, 1], "dt_bias": [64]}, {}),
        (True, {"A_log": [4], "dt_bias": [64]}, {"lower_bound": -2.0}),
        (True, {}, {"lower_bound": -0.5}),
    ],
)
def test_it_equals_the_gate_in_the_kernel(kind, kda, shapes, options):
    x = inputs(kda=kda)
    x["g"] = 2 * torch.randn_like(x["g"]) - 2
    x = {name: kind(value) for name, value in x.items()}
    given = {name: kind(torch.randn(shape)) for name, shape in shapes.items()} | options
    rule = gdnkit.chunk_kda if kda else gdnkit.chunk_gated_delta_rule
    gate = (gdnkit.fused_kda_gate if kda else gdnkit.fused_gdn_gate)(x["g"], **given)
    assert type(gate) is type(x["g"]) and gate.dtype == x["g"].dtype
    assert_close(rule(**x | {"g": gate})[0], rule(**x, **given, use_gate_in_kernel=True)[0])


@pytest.mark.filterwarnings("error")
def test_extremes_and_types():
    g = np.array([[-1000, 0, 1000]], np.float16)
    assert_close(gdnkit.fused_kda_gate(g), [[0, -np.log(2), -1000]], 1e-7)
    assert_close(gdnkit.fused_kda_gate(g, lower_bound=-5), [[0, -2.5, -5]], 1e-7)
    assert gdnkit.fused_kda_gate(g).dtype == np.float32
    assert gdnkit.fused_kda_gate(g, output_dtype=np.float16).dtype == np.float16
    narrow = gdnkit.fused_gdn_gate(torch.zeros(3), torch.zeros(3), output_dtype=torch.bfloat16)
    assert narrow.dtype == torch.bfloat16


def test_gradients():
    g, A_log, dt_bias = (torch.zeros(shape, requires_grad=True) for shape in ([1, 2], [1], [2]))
    gdnkit.fused_kda_gate(g, A_log, dt_bias).sum().backward()
    assert_close(torch.cat([g.grad[0], dt_bias.grad, A_log.grad]), [-0.5] * 4 + [-2 * np.log(2)])


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (gdnkit.fused_kda_gate, [torch.zeros(4)], r"g: found shape \[4\], expected \[..., H, K\]"),
        (gdnkit.fused_kda_gate, [torch.zeros(4, 2), None, torch.zeros(4)], "dt_bias: found shape"),
        (gdnkit.fused_gdn_gate, [torch.zeros(4), torch.zeros(1)], "A_log: found shape"),
        (gdnkit.fused_gdn_gate, [torch.zeros(4), None], "A_log: found NoneType"),
    ],
)
def test_bad_arguments_are_named(function, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        function(*arguments)
