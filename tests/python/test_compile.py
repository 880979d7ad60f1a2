"""The drop-in functions stay inside torch.compile's graph."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import gdnkit
from oracle import compiled, inputs


@pytest.mark.parametrize(
    "name",
    [
        "chunk_gated_delta_rule",
        "fused_recurrent_gated_delta_rule",
        "chunk_kda",
        "fused_recurrent_kda",
    ],
)
def test_one_graph_serves_every_length(name):
    def block(x, state, cu_seqlens):
        o, state = getattr(gdnkit, name)(
            **x | {"v": x["v"] * 2},
            scale=0.5,
            initial_state=state,
            output_final_state=True,
            cu_seqlens=cu_seqlens,
            use_gate_in_kernel=True,
            A_log=x["beta"][0, 0],
        )
        return o + 1, state

    graph = compiled(block, dynamic=True)
    for length, stance in (9, "default"), (33, "fail_on_recompile"):
        x = inputs(batch=1, length=length, kda="kda" in name)
        arguments = x, torch.randn(2, 4, 16, 24), torch.tensor([0, 3, length])
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(graph(*arguments), block(*arguments), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("function", "change"),
    [
        (gdnkit.chunk_kda, {"return_intermediate_states": True}),
        (
            gdnkit.chunk_kda,
            {"return_intermediate_states": True, "cu_seqlens": torch.tensor([0, 70])},
        ),
        (
            gdnkit.chunk_kda,
            {
                "return_intermediate_states": True,
                "cu_seqlens": torch.tensor([0, 9, 9]),
                "use_graph": True,
            },
        ),
        (gdnkit.fused_recurrent_kda, {"use_gate_in_kernel": True, "dt_bias": torch.ones(64)}),
        (gdnkit.fused_recurrent_gated_delta_rule, {"g": -torch.ones(1, 70, 4), "beta": None}),
    ],
)
def test_optional_arguments_and_results(function, change):
    x = inputs(batch=1, length=70, kda=True)
    if "g" in change:
        x["gk"] = x["g"]
    torch.testing.assert_close(compiled(function)(**x | change), function(**x | change))


def test_make_fx_sees_the_call():
    x, y = inputs(), {name: value / 2 for name, value in inputs().items()}
    graph = make_fx(lambda x: gdnkit.chunk_gated_delta_rule(**x)[0])(x)
    assert torch.equal(graph(y), gdnkit.chunk_gated_delta_rule(**y)[0])


def test_a_warning_does_not_break_the_graph():
    with pytest.warns(UserWarning, match="A_log"):
        compiled(gdnkit.chunk_gated_delta_rule)(**inputs(), A_log=torch.ones(4))


def test_an_error_inside_a_graph_has_the_callers_names():
    x = inputs() | {"initial_state": torch.zeros(2, 4, 16, 24).int()}
    for function in gdnkit.chunk_gated_delta_rule, gdnkit.fused_recurrent_gated_delta_rule:
        pooled = {"inplace_final_state": True} if "recurrent" in function.__name__ else {}
        with pytest.raises(ValueError, match="^initial_state: found"):
            compiled(function, "eager")(**x, **pooled)


def test_max_seqlen_reaches_the_library_without_a_new_graph():
    def block(x, cu_seqlens, bound):
        return gdnkit.chunk_gated_delta_rule(**x, cu_seqlens=cu_seqlens, max_seqlen=bound)[0]

    x, cu_seqlens = inputs(batch=1, length=9), torch.tensor([0, 3, 9])
    graph = compiled(block, dynamic=True)
    assert torch.equal(graph(x, cu_seqlens, 6), block(x, cu_seqlens, None))
    for function in block, graph:
        with (
            torch.compiler.set_stance("fail_on_recompile"),
            pytest.raises(ValueError, match=r"max_seqlen \(5\)"),
        ):
            function(x, cu_seqlens, 5)
