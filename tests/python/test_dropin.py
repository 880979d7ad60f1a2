"""The drop-in functions: results, flash-linear-attention's arguments, and refusals."""

import ast
import inspect
import sys
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.nn.functional import softplus

import gdnkit
from oracle import CPU_KERNELS, assert_close, inputs, recurrence

FUNCTIONS = {
    gdnkit.chunk_gated_delta_rule: "gated_delta_rule/chunk.py",
    gdnkit.fused_recurrent_gated_delta_rule: "gated_delta_rule/fused_recurrent.py",
    gdnkit.chunk_kda: "kda/chunk.py",
    gdnkit.fused_recurrent_kda: "kda/fused_recurrent.py",
}
every_function = pytest.mark.parametrize("function", FUNCTIONS)
chunk_functions = pytest.mark.parametrize(
    "function", [gdnkit.chunk_gated_delta_rule, gdnkit.chunk_kda]
)


def inputs_for(function, **sizes):
    return inputs(kda="kda" in function.__name__, **sizes)


def assert_matches(function, given, meant):
    o, state = function(**given, output_final_state=True)
    expected, states = recurrence(**meant)
    assert_close(o, expected)
    assert_close(state, states[:, -1])


@pytest.mark.parametrize(
    ("function", "path"),
    [
        *FUNCTIONS.items(),
        (gdnkit.fused_recurrent_kda_fwd, "kda/fused_recurrent.py"),
        (gdnkit.fused_gdn_gate, "gated_delta_rule/gate.py"),
        (gdnkit.fused_kda_gate, "kda/gate.py"),
    ],
)
def test_signature_is_that_of_fla_core(function, path):
    source = Path(sys.prefix, "fla-core/fla/ops", path)
    if not source.exists():
        pytest.skip("`make test-python` unpacks fla-core for this test")
    definitions = {getattr(node, "name", ""): node for node in ast.parse(source.read_text()).body}
    theirs = definitions[function.__name__].args
    ours = inspect.getfullargspec(function)
    assert ours.args == [argument.arg for argument in theirs.args]
    defaults = [getattr(node, "attr", None) or ast.literal_eval(node) for node in theirs.defaults]
    assert list(ours.defaults) == defaults
    assert ours.varkw == (theirs.kwarg and theirs.kwarg.arg)


@every_function
@pytest.mark.parametrize("kernel", CPU_KERNELS)
def test_every_kernel_with_a_state_and_a_scale(function, kernel):
    x = inputs_for(function, length=70) | {"initial_state": torch.randn(2, 4, 16, 24), "scale": 0.7}
    assert_matches(function, x | {"kernel": kernel}, x)


@every_function
def test_defaults_and_kinds(function):
    x = inputs_for(function)
    o, state = function(**x)
    assert isinstance(o, torch.Tensor) and state is None
    assert_close(o, recurrence(**x)[0])
    from_numpy, state = function(**{n: t.numpy() for n, t in x.items()}, output_final_state=True)
    assert isinstance(from_numpy, np.ndarray) and state.dtype == np.float32
    assert np.array_equal(from_numpy, o.numpy())


@every_function
def test_output_is_typed_as_in_fla(function):
    x = inputs_for(function)
    x |= {"q": x["q"].bfloat16(), "v": x["v"].half()}
    o, state = function(**x, output_final_state=True)
    assert o.dtype == (torch.bfloat16 if "chunk" in function.__name__ else torch.float16)
    assert state.dtype == torch.float32


@every_function
@pytest.mark.parametrize("negative", [False, True])
def test_activations_in_the_kernel(function, negative):
    x = inputs_for(function)
    A_log, dt_bias = torch.randn(4) - 2, torch.randn(x["g"].shape[2:])
    rate = A_log.exp()[:, None] if dt_bias.ndim == 2 else A_log.exp()
    given = x | {
        "k": 3 * x["k"],
        "A_log": A_log.view(1, 1, 4, 1),
        "dt_bias": dt_bias.flatten(),
        "use_qk_l2norm_in_kernel": True,
        "use_gate_in_kernel": True,
        "use_beta_sigmoid_in_kernel": True,
        "allow_neg_eigval": negative,
    }
    meant = x | {
        "q": torch.nn.functional.normalize(x["q"], dim=-1),
        "g": -rate * softplus(x["g"] + dt_bias),
        "beta": x["beta"].sigmoid() * (2 if negative else 1),
    }
    assert_matches(function, given, meant)


@pytest.mark.parametrize("function", [gdnkit.chunk_kda, gdnkit.fused_recurrent_kda])
def test_bounded_gate_without_A_log(function):
    x = inputs(kda=True)
    given = x | {"use_gate_in_kernel": True, "lower_bound": -0.5}
    assert_matches(function, given, x | {"g": -0.5 * x["g"].sigmoid()})


def test_optional_gates_of_the_recurrent_function():
    function = gdnkit.fused_recurrent_gated_delta_rule
    x, gk = inputs(), inputs(kda=True)["g"]
    assert_matches(function, x | {"g": None}, x | {"g": 0 * x["g"]})
    assert_matches(function, x | {"beta": None}, x | {"beta": torch.ones(2, 20, 4)})
    assert_matches(function, x | {"g": None, "gk": gk}, x | {"g": gk})
    assert_matches(function, x | {"gk": gk}, x | {"g": gk + x["g"][..., None]})


@every_function
@pytest.mark.parametrize("flag", ["state_v_first", "transpose_state_layout"])
def test_value_first_states(function, flag):
    x, start = inputs_for(function), torch.randn(2, 4, 16, 24)
    given = x | {"initial_state": start.mT.contiguous(), flag: True}
    _, state = function(**given, output_final_state=True)
    assert_close(state.mT, recurrence(**x, initial_state=start)[1][:, -1])


@every_function
def test_packed_sequences(function):
    x, start, bounds = inputs_for(function, batch=1), torch.randn(4, 4, 16, 24), [0, 1, 1, 14, 20]
    o, state = function(
        **x, initial_state=start, cu_seqlens=torch.tensor(bounds), output_final_state=True
    )
    for n in range(4):
        span = slice(bounds[n], bounds[n + 1])
        part = {name: value[:, span] for name, value in x.items()}
        expected, states = recurrence(**part, initial_state=start[n : n + 1])
        assert_close(o[:, span], expected)
        assert_close(state[n], states[0, -1])


@chunk_functions
def test_states_entering_each_chunk(function):
    x, start = inputs_for(function, length=70), torch.randn(2, 4, 16, 24)
    wanted = {"return_intermediate_states": True, "chunk_size": 32}
    _, final, entering = function(**x, initial_state=start, **wanted)
    assert final is None
    assert_close(entering, recurrence(**x, initial_state=start)[1][:, [0, 32, 64]])

    x = {name: value[:1] for name, value in x.items()}
    _, _, entering = function(**x, cu_seqlens=torch.tensor([0, 33, 33, 70]), **wanted)
    first = recurrence(**x)[1][:, [0, 32]]
    second = recurrence(**{name: value[:, 33:] for name, value in x.items()})[1][:, [0, 32]]
    assert_close(entering, torch.cat([first, second], dim=1))


@every_function
def test_tokens_after_the_last_sequence_are_padding(function):
    x, wanted = inputs_for(function, batch=1), {"output_final_state": True}
    exact = {name: value[:, :14].clone() for name, value in x.items()}
    for value in x.values():
        value[:, 14:] = torch.nan
    bounds = torch.tensor([0, 1, 14, 14])
    o, state = function(**x, cu_seqlens=bounds, **wanted)
    expected, expected_state = function(**exact, cu_seqlens=bounds, **wanted)
    assert torch.equal(o[:, :14], expected) and torch.equal(state, expected_state)
    assert (o[:, 14:] == 0).all()


@chunk_functions
@pytest.mark.parametrize("kind", [torch.Tensor.numpy, torch.Tensor.clone])
def test_use_graph_gives_the_same_shapes_for_any_bounds(function, kind):
    x = inputs_for(function, batch=1, length=70) | {"initial_state": torch.randn(3, 4, 16, 24)}
    x = {name: kind(value) for name, value in x.items()}
    x |= {"return_intermediate_states": True, "chunk_size": 16, "output_final_state": True}
    for bounds in [0, 17, 34, 70], [0, 0, 40, 40], [0, 0, 0, 0]:
        x["cu_seqlens"] = kind(torch.tensor(bounds, dtype=torch.int32))
        o, state, entering = function(**x, use_graph=True, max_num_seqs=3)
        expected = function(**x)
        chunks = expected[2].shape[1]
        assert entering.shape == (1, 5 + 2, 4, 16, 24) and (entering[:, chunks:] == 0).all()
        assert all(map(np.array_equal, (o, state, entering[:, :chunks]), expected))


@pytest.mark.usefixtures("no_grad")
@pytest.mark.filterwarnings("error")
def test_chunk_states_from_a_parameter_and_reversed_bounds():
    start = torch.nn.Parameter(torch.randn(1, 4, 16, 24))
    given = {"initial_state": start, "cu_seqlens": np.array([20, 0])[::-1]}
    x = inputs(batch=1) | given | {"return_intermediate_states": True}
    assert torch.equal(gdnkit.chunk_gated_delta_rule(**x)[2][0], start)


def test_strided_inputs_are_not_copied():
    x = {name: value.numpy()[:, ::2] for name, value in inputs(length=4000).items()}
    gdnkit.chunk_gated_delta_rule(**x)
    tracemalloc.start()
    o, _ = gdnkit.chunk_gated_delta_rule(**x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert o.nbytes <= peak < o.nbytes + x["beta"].nbytes // 2


def test_numpy_arrays_that_dlpack_or_views_cannot_describe():
    x = {name: value.numpy() for name, value in inputs().items()}
    x |= {"v": x["v"][:, ::-1], "q": x["q"].astype(ml_dtypes.bfloat16)}
    x["k"].flags.writeable = False
    o, _ = gdnkit.chunk_gated_delta_rule(**x)
    assert o.dtype == ml_dtypes.bfloat16
    assert_close(o, recurrence(**{n: a.astype(np.float32) for n, a in x.items()})[0], 4e-3)


@every_function
@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"softmax": True}, TypeError, "softmax"),
        ({"use_cache": True, "output_final_states": True}, TypeError, ": output_final_states$"),
        ({"seq_idx": torch.zeros(2, 20)}, ValueError, "seq_idx: .*cu_seqlens"),
        ({"cu_seq_lens_q": torch.tensor([0, 40])}, ValueError, "cu_seq_lens_q: .*cu_seqlens"),
        ({"initial_state": torch.zeros(2, 4, 16, 24).double()}, TypeError, "^initial_state: "),
        ({"q": torch.zeros(2, 20, 2, 600)}, ValueError, r"q\.shape\[3\]: found .600"),
        ({"q": torch.zeros(2, 20, 3, 16)}, ValueError, r"v\.shape\[2\].*q\.shape\[2\]"),
        ({"head_first": True}, ValueError, "head_first"),
        ({"allow_neg_eigval": True}, ValueError, "use_beta_sigmoid_in_kernel"),
        ({"state_v_first": True, "transpose_state_layout": True}, ValueError, "give one"),
        ({"kernel": "tomato"}, ValueError, "tomato.*reference"),
        ({"precision": "exact"}, ValueError, "precision.*exact"),
        ({"q": [[1.0]]}, TypeError, "q: found list"),
        ({"k": "text"}, TypeError, "k: found str"),
        ({"k": None}, ValueError, "k"),
        ({"k": torch.zeros(2, 20, 2, 16).double()}, TypeError, "k: found dtype torch.float64"),
        ({"k": np.zeros((2, 20, 2, 16), ">f4")}, TypeError, "k: found dtype >f4"),
        ({"k": torch.zeros(2, 20, 2, 16, device="meta")}, TypeError, "k: expected a strided"),
        ({"q": torch.zeros(2, 20, 2, 16, device="meta")}, ValueError, "device: found meta"),
        ({"k": torch.zeros(2, 20, 2, 16).to_sparse()}, TypeError, "k: expected a"),
        ({"k": torch.ones(2, 20, 2, 16).cfloat().conj().imag}, ValueError, "k: .*resolve_neg"),
        ({"k": np.zeros((2, 20, 2, 16), "f4,u1")["f0"]}, ValueError, "k: found a stride of"),
        ({"k": torch.zeros(2, 19, 2, 16)}, ValueError, "k.*19"),
        ({"k": torch.zeros(1, 1, 1, 1, 1, 1)}, ValueError, "k: found 6 axes"),
        ({"q": torch.zeros(20, 2, 16)}, ValueError, r"q: found shape \[20, 2, 16\]"),
        ({"v": torch.zeros(20, 4, 24)}, ValueError, "v: found shape"),
        ({"g": torch.zeros(2, 20)}, ValueError, "g: found"),
        ({"beta": torch.zeros(2, 20, 4, 24)}, ValueError, "beta: found"),
        ({"initial_state": torch.zeros(3, 4, 16, 24)}, ValueError, "initial_state: found shape"),
        ({"cu_seqlens": torch.tensor([0, 20])}, ValueError, "batch of 2"),
        ({"cu_seqlens": torch.tensor(3)}, ValueError, "cu_seqlens: found shape"),
        ({"use_gate_in_kernel": True, "A_log": torch.zeros(5)}, ValueError, "A_log: found shape"),
    ],
)
def test_bad_arguments_are_named(function, change, kind, message):
    with pytest.raises(kind, match=message):
        function(**inputs_for(function) | change)


@pytest.mark.parametrize(
    ("function", "change"),
    [
        (gdnkit.chunk_gated_delta_rule, {"cp_context": object()}),
        (gdnkit.chunk_gated_delta_rule, {"chunk_size": 7}),
        (gdnkit.chunk_gated_delta_rule, {"use_gate_in_kernel": True}),
        (
            gdnkit.chunk_kda,
            {"max_num_seqs": 2, "use_graph": True, "cu_seqlens": torch.tensor([0, 5])},
        ),
        (gdnkit.chunk_kda, {"cu_seqlens": torch.tensor([0, 21])}),
        (gdnkit.chunk_kda, {"safe_gate": True, "use_gate_in_kernel": True}),
        (gdnkit.fused_recurrent_gated_delta_rule, {"gv": torch.zeros(1, 20, 4, 24)}),
        (gdnkit.fused_recurrent_gated_delta_rule, {"gk": torch.zeros(1, 20, 3, 16)}),
        (gdnkit.fused_recurrent_gated_delta_rule, {"gk": torch.zeros(1, 20, 4, 9), "g": None}),
        (gdnkit.chunk_kda, {"lower_bound": torch.nan, "use_gate_in_kernel": True}),
        (gdnkit.fused_recurrent_gated_delta_rule, {"gk": 1, "use_gate_in_kernel": True}),
    ],
)
def test_what_cannot_be_honoured_is_refused(function, change):
    with pytest.raises(ValueError, match=next(iter(change))):
        function(**inputs_for(function, batch=1) | change)


@pytest.mark.parametrize(
    "unused", [{"A_log": torch.ones(4)}, {"lower_bound": -1}, {"cu_seqlens_cpu": torch.ones(2)}]
)
def test_arguments_that_fla_would_drop_draw_a_warning(unused):
    x = inputs(kda=True)
    with pytest.warns(UserWarning, match=next(iter(unused))):
        assert_matches(gdnkit.chunk_kda, x | unused, x)


def test_the_kill_switch_is_read_at_every_call(monkeypatch):
    gdnkit.chunk_gated_delta_rule(**inputs())
    monkeypatch.setenv("GDNKIT_KERNEL", "tomato")
    with pytest.raises(ValueError, match="GDNKIT_KERNEL"):
        gdnkit.chunk_gated_delta_rule(**inputs())
