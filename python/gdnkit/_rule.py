"""The one computation behind the drop-in functions, on arguments they have checked."""

import functools
from typing import Any, NamedTuple

from gdnkit import _native
from gdnkit._arrays import device_of, empty, shape_of
from gdnkit._chunk_states import run_with_chunk_states
from gdnkit._plan import Plan, binding_of


class Inputs(NamedTuple):
    q: Any
    k: Any
    v: Any
    g: Any
    beta: Any
    A_log: Any
    dt_bias: Any
    initial_state: Any
    cu_seqlens: Any


class Options(NamedTuple):
    """Fields of Plan."""

    per_channel_gate: bool
    gate: str
    gate_bound: float
    beta_form: str
    qk_l2norm: bool
    scale: float | None
    state_layout: str
    precision: str
    kernel: str | None


class Outputs(NamedTuple):
    """Which results are wanted."""

    typed_like_q: bool  # o takes the type of q, as from fla's chunk functions, or else that of v
    final_state: bool
    chunk_size: int  # not 0: also the state that enters each chunk
    static_chunks: bool = False  # as many of those as any cu_seqlens could need, the rest zeros


SIZES = "key_heads", "value_heads", "key_dim", "value_dim"
# Those; the shape of o; the shape of the states.
Shapes = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]


def shapes_of(inputs: Inputs, options: Options) -> Shapes:
    """Checks what the library cannot, since it allows more than flash-linear-attention does."""
    q, _, v, _, _, _, _, initial_state, cu_seqlens = inputs
    q_shape, v_shape = shape_of("q", q), shape_of("v", v)
    if len(q_shape) != 4:
        raise ValueError(f"q: found shape {list(q_shape)}, expected [B, T, H, K]")
    if len(v_shape) != 4:
        raise ValueError(f"v: found shape {list(v_shape)}, expected [B, T, HV, V]")
    sequences, _, key_heads, key_dim = q_shape
    _, _, heads, value_dim = v_shape
    if cu_seqlens is not None:
        found = shape_of("cu_seqlens", cu_seqlens)
        if len(found) != 1 or found[0] == 0:
            raise ValueError(f"cu_seqlens: found shape {list(found)}, expected [N + 1]")
        if sequences != 1:
            raise ValueError(f"q: found a batch of {sequences}, expected 1 with cu_seqlens")
        sequences = found[0] - 1
    states = sequences, heads, key_dim, value_dim
    if options.state_layout == "vk":
        states = sequences, heads, value_dim, key_dim
    if initial_state is not None and (found := shape_of("initial_state", initial_state)) != states:
        raise ValueError(f"initial_state: found shape {list(found)}, expected {list(states)}")
    return (key_heads, heads, key_dim, value_dim), v_shape, states


def allocate(inputs: Inputs, outputs: Outputs, shapes: Shapes) -> list[Any]:
    """o, and the final state if it is wanted."""
    o = empty(inputs.q if outputs.typed_like_q else inputs.v, shapes[1])
    return [o, empty(o, shapes[2], "float32")] if outputs.final_state else [o]


def compute(
    inputs: Inputs, options: Options, outputs: Outputs, shapes: Shapes, max_seqlen: int | None
) -> list[Any]:
    """o, then the final state and the states that enter the chunks, each if it is wanted."""
    plan = plan_for(inputs, options, shapes)
    results = allocate(inputs, outputs, shapes)
    fields = fields_of(inputs, results[0], results[1] if outputs.final_state else None, max_seqlen)
    if outputs.chunk_size:
        return [*results, run_with_chunk_states(plan, fields, results, *outputs[2:])]
    binding_of(plan).call("run", fields, 0, results)
    return results


def fields_of(inputs: Inputs, o: Any, state_out: Any, max_seqlen: int | None) -> dict[str, Any]:
    q, k, v, g, beta, A_log, dt_bias, initial_state, cu_seqlens = inputs
    return {
        "q": q,
        "k": k,
        "v": v,
        "g": g,
        "beta": beta,
        "A_log": A_log,
        "dt_bias": dt_bias,
        "cu_seqlens": cu_seqlens,
        "max_seqlen": max_seqlen,
        "o": o,
        "state_in": initial_state,
        "state_out": state_out,
    }


def plan_for(inputs: Inputs, options: Options, shapes: Shapes) -> Plan:
    return _plan(shapes[0], options, device_of(inputs.q), _native.kernel_from_environment())


@functools.lru_cache(maxsize=256)
def _plan(sizes: tuple[int, ...], options: Options, device: str, forced_kernel: bytes) -> Plan:
    """`forced_kernel` is only part of the key, so that a change of GDNKIT_KERNEL takes effect."""
    fields: dict[str, Any] = dict(zip(SIZES, sizes, strict=True)) | options._asdict()
    return Plan(**fields, device=device)
