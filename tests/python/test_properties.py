"""Any shape, strides and types give the result of the plain recurrence."""

import hypothesis.strategies as st
import torch
from hypothesis import given, settings

import gdnkit
from oracle import CPU_KERNELS, assert_close, inputs, recurrence

ROUNDING = {torch.float32: 0, torch.float16: 2**-11, torch.bfloat16: 2**-8}


@st.composite
def laid_out(draw, values):
    """`values` in some type and axis order, with gaps that hold NaN, perhaps broadcast."""
    order = draw(st.permutations(range(values.ndim)))
    steps = [draw(st.integers(1, 2)) for _ in order]
    shape = [values.shape[axis] * steps[axis] + 1 for axis in order]
    buffer = torch.full(shape, torch.nan, dtype=draw(st.sampled_from(list(ROUNDING))))
    view = buffer.permute([order.index(axis) for axis in range(values.ndim)])
    view = view[tuple(slice(1, None, step) for step in steps)]
    view.copy_(values)
    return view[:1].expand(view.shape) if draw(st.booleans()) else view


@settings(max_examples=150)
@given(
    data=st.data(),
    batch=st.integers(1, 3),
    length=st.integers(0, 70),
    key_heads=st.integers(1, 3),
    group=st.integers(1, 3),
    dims=st.tuples(st.integers(2, 70), st.integers(1, 70)),
    kda=st.booleans(),
    v_first=st.booleans(),
    numpy=st.booleans(),
    kernel=st.sampled_from([None, *CPU_KERNELS]),
)
def test_shapes_strides_and_types(
    data, batch, length, key_heads, group, dims, kda, v_first, numpy, kernel
):
    x = inputs(batch, length, key_heads, key_heads * group, *dims, kda)
    x["initial_state"] = torch.randn(batch, key_heads * group, *dims)
    x = {name: data.draw(laid_out(values), label=name) for name, values in x.items()}
    expected, states = recurrence(**x)
    tolerance = 1e-5 + ROUNDING[x["q"].dtype]

    if v_first:
        x["initial_state"] = x["initial_state"].mT
    if numpy:
        x = {name: t if t.dtype == torch.bfloat16 else t.numpy() for name, t in x.items()}
    function = gdnkit.chunk_kda if kda else gdnkit.chunk_gated_delta_rule
    o, state = function(**x, output_final_state=True, state_v_first=v_first, kernel=kernel)

    assert type(o) is type(x["q"])
    assert_close(o, expected, tolerance)
    assert_close(state, states[:, -1].mT if v_first else states[:, -1])
