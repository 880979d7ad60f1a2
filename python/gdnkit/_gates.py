"""flash-linear-attention's gates on their own, in the operations of NumPy or PyTorch.

So they have gradients and run on any device. `use_gate_in_kernel=True` spares their pass.
"""

import sys
from typing import Any

import numpy as np

from gdnkit._arrays import Array, ArrayT, converted, namespace_of, reshaped, shape_of


def fused_gdn_gate(
    g: ArrayT, A_log: Array, dt_bias: Array | None = None, output_dtype: Any = "float32"
) -> ArrayT:
    """-exp(A_log) softplus(g + dt_bias), for g [..., HV]."""
    shape_of("A_log", A_log)
    gate: ArrayT = converted(_gate(g, A_log, dt_bias, None, axes=("HV",)), output_dtype)
    return gate


def fused_kda_gate(
    g: ArrayT,
    A_log: Array | None = None,
    dt_bias: Array | None = None,
    lower_bound: float | None = None,
    output_dtype: Any = "float32",
) -> ArrayT:
    """As `fused_gdn_gate` for g [..., H, K], or lower_bound sigmoid(exp(A_log) (g + dt_bias))."""
    gate: ArrayT = converted(_gate(g, A_log, dt_bias, lower_bound, axes=("H", "K")), output_dtype)
    return gate


def _gate(g: Any, A_log: Any, dt_bias: Any, bound: float | None, axes: tuple[str, ...]) -> Any:
    shape = tuple(shape_of("g", g)[-len(axes) :])
    if len(shape) < len(axes):
        raise ValueError(f"g: found shape {list(shape)}, expected [..., {', '.join(axes)}]")
    xp, _ = namespace_of(g)
    x, rate = converted(g, "float32"), 1.0
    if dt_bias is not None:
        x = x + converted(reshaped("dt_bias", dt_bias, shape), "float32")
    if A_log is not None:
        per_head = (shape[0], 1)[: len(axes)]
        rate = xp.exp(converted(reshaped("A_log", A_log, per_head), "float32"))
    return -rate * _softplus(x) if bound is None else bound * xp.exp(-_softplus(-rate * x))


def _softplus(x: Any) -> Any:
    if isinstance(x, np.ndarray):
        return np.logaddexp(x, np.float32(0))
    return sys.modules["torch"].nn.functional.softplus(x)
