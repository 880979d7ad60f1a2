"""The recurrence as an operator with a gradient. Only its inputs are saved for that."""

from typing import Any

import torch
from torch import Tensor

from gdnkit._arrays import empty, shape_of
from gdnkit._calls import sequences_in
from gdnkit._plan import Plan, binding_of
from gdnkit.operators._checks import as_operand
from gdnkit.operators._plans import described

_INPUTS = ("q", "k", "v", "g", "beta", "A_log", "dt_bias", "state_in", "cu_seqlens")
_SCHEMA = "str plan, SymInt? max_seqlen, int threads, " + ", ".join(f"Tensor? {n}" for n in _INPUTS)


def recurrence(
    plan: Plan, fields: dict[str, Any], threads: int, dtype: torch.dtype, final_state: bool
) -> tuple[Tensor, Tensor]:
    """o in `dtype`, and the fp32 states if wanted. Any convolution and norm are left out."""
    if plan.device != "cpu":
        raise ValueError("q: found on a GPU, expected on the CPU, since a gradient is required")
    inputs = [
        None if fields.get(name) is None else as_operand(name, fields[name], differentiable=True)
        for name in _INPUTS
    ]
    results: tuple[Tensor, Tensor] = torch.ops.gdnkit.recurrence(
        binding_of(plan).description, fields.get("max_seqlen"), threads, *inputs, dtype, final_state
    )
    return results


def _regroup(description: str, max_seqlen: int | None, inputs: Any) -> tuple[Plan, dict[str, Any]]:
    fields = dict(zip(_INPUTS, inputs, strict=True)) | {"max_seqlen": max_seqlen}
    return described(description, conv_width=0, gated_norm=False), fields


def _allocate_results(
    description: str, max_seqlen: int | None, threads: int, *arguments: Any
) -> tuple[Tensor, Tensor]:
    *inputs, dtype, final_state = arguments
    plan, fields = _regroup(description, max_seqlen, inputs)
    o = empty(fields["v"], shape_of("v", fields["v"]), dtype)
    return o, empty(o, plan.state_shape(sequences_in(fields) if final_state else 0), "float32")


@torch.library.custom_op(
    "gdnkit::recurrence",
    mutates_args=(),
    schema=f"({_SCHEMA}, ScalarType dtype, bool final_state) -> (Tensor, Tensor)",
)
def _forward(description: str, max_seqlen: int | None, threads: int, *arguments: Any) -> Any:
    o, states = _allocate_results(description, max_seqlen, threads, *arguments)
    plan, fields = _regroup(description, max_seqlen, arguments[:-2])
    fields |= {"o": o, "state_out": states if arguments[-1] else None}
    binding_of(plan).call("run", fields, threads)
    return o, states


def _allocate_gradients(
    description: str, max_seqlen: int | None, threads: int, *arguments: Any
) -> list[Tensor]:
    *inputs, _, _, wanted = arguments
    return [empty(x, x.shape) for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted]


@torch.library.custom_op(
    "gdnkit::recurrence_backward",
    mutates_args=(),
    schema=f"({_SCHEMA}, Tensor? d_o, Tensor? d_state_out, bool[] wanted) -> Tensor[]",
)
def _backward(description: str, max_seqlen: int | None, threads: int, *arguments: Any) -> Any:
    gradients = _allocate_gradients(description, max_seqlen, threads, *arguments)
    *inputs, d_o, d_state_out, wanted = arguments
    plan, fields = _regroup(description, max_seqlen, inputs)
    names = [f"d_{name}" for name, is_wanted in zip(_INPUTS, wanted, strict=True) if is_wanted]
    fields |= dict(zip(names, gradients, strict=True))
    for name, gradient in ("d_o", d_o), ("d_state_out", d_state_out):
        fields[name] = None if gradient is None else gradient.resolve_neg()
    binding_of(plan).call("backward", fields, threads)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.settings, ctx.final_state = inputs[:3], inputs[-1]
    ctx.save_for_backward(*inputs[3:-2])
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, d_o: Tensor | None, d_state_out: Tensor | None) -> tuple[Any, ...]:
    inputs = ctx.saved_tensors
    wanted = dict(zip(_INPUTS, ctx.needs_input_grad[3:-2], strict=True))
    if inputs[_INPUTS.index("g")] is None:  # then nothing decays, whatever the gate
        wanted |= {"A_log": False, "dt_bias": False}
    gradients = torch.ops.gdnkit.recurrence_backward(
        *ctx.settings, *inputs, d_o, d_state_out if ctx.final_state else None, [*wanted.values()]
    )
    each = iter(gradients)
    return None, None, None, *(next(each) if w else None for w in wanted.values()), None, None


def _refuse(ctx: Any, *gradients: Any) -> Any:
    raise RuntimeError("gdnkit has no second derivative")


_forward.register_fake(_allocate_results)
_forward.register_autograd(_differentiate, setup_context=_save)
_backward.register_fake(_allocate_gradients)
_backward.register_autograd(_refuse)
