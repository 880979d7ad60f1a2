"""Seeded inputs, a plain fp64 recurrence, and the error metric."""

import numpy as np
import torch

import gdnkit

_AVAILABLE = [k.name for k in gdnkit.kernels() if k.available and k.device == "cpu"]
MATRIX_KERNELS = [name for name in _AVAILABLE if "amx" in name or "bf16" in name]  # only for `fast`
CPU_KERNELS = [name for name in _AVAILABLE if name not in MATRIX_KERNELS]


def inputs(batch=2, length=20, key_heads=2, value_heads=4, key_dim=16, value_dim=24, kda=False):
    """q, k, v, g and beta, by name."""
    torch.manual_seed(length)
    keys, gates = (batch, length, key_heads, key_dim), (batch, length, value_heads)
    return {
        "q": torch.randn(keys),
        "k": torch.nn.functional.normalize(torch.randn(keys), dim=-1),
        "v": torch.randn(*gates, value_dim),
        "g": -0.3 * torch.rand(*gates, key_dim) if kda else -0.3 * torch.rand(gates),
        "beta": torch.rand(gates),
    }


def packed(length):
    return {name: value[0] for name, value in inputs(batch=1, length=length).items()}


def recurrence(q, k, v, g, beta, initial_state=None, scale=None):
    """The outputs, and the states [B, T + 1, Hv, K, V] before and after every token."""
    q, k, v, g, beta = (torch.as_tensor(x).double() for x in (q, k, v, g, beta))
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], dim=2) for x in (q, k))
    q = q * (q.shape[-1] ** -0.5 if scale is None else scale)
    decay = g.exp() if g.ndim == 4 else g.exp()[..., None]
    state = v.new_zeros(v.shape[0], v.shape[2], q.shape[3], v.shape[3])
    if initial_state is not None:
        state = torch.as_tensor(initial_state).double()
    o, states = torch.empty_like(v), [state]
    for t in range(v.shape[1]):
        state = state * decay[:, t, :, :, None]
        u = beta[:, t, :, None] * (v[:, t] - torch.einsum("bhkv,bhk->bhv", state, k[:, t]))
        state = state + k[:, t, :, :, None] * u[:, :, None]
        o[:, t] = torch.einsum("bhkv,bhk->bhv", state, q[:, t])
        states.append(state)
    return o, torch.stack(states, dim=1)


def error(found, expected):
    found, expected = (
        x.double() if torch.is_tensor(x) else torch.from_numpy(np.array(x, np.float64))
        for x in (found, expected)
    )
    assert found.shape == expected.shape
    return float((found - expected).norm() / expected.norm().clamp(min=1e-30))


def assert_close(found, expected, tolerance=1e-5):
    assert error(found, expected) <= tolerance


def compiled(function, backend="aot_eager", **options):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend=backend, **options)
