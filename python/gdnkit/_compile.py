"""The drop-in functions as one custom operator, which torch.compile keeps in its graph."""

import warnings
from typing import Any

import torch

from gdnkit._chunk_states import chunk_capacity
from gdnkit._rule import Inputs, Options, Outputs, Shapes, allocate, compute, shapes_of

_SCHEMA = (
    "(Tensor?[] inputs, bool per_channel_gate, str gate, float gate_bound, str beta_form, "
    "bool qk_l2norm, float? scale, str state_layout, str precision, str? kernel, "
    "bool typed_like_q, bool final_state, int chunk_size, bool static_chunks=False, "
    "*, SymInt? max_seqlen=None) -> Tensor[]"
)


def _regroup(tensors: list[Any], *rest: Any) -> tuple[Inputs, Options, Outputs, Shapes]:
    count = len(Options._fields)
    inputs, options = Inputs(*tensors), Options(*rest[:count])
    return inputs, options, Outputs(*rest[count:]), shapes_of(inputs, options)


@torch.library.custom_op("gdnkit::delta_rule", mutates_args=(), schema=_SCHEMA)
def _operator(*arguments: Any, max_seqlen: int | None = None) -> list[Any]:
    return compute(*_regroup(*arguments), max_seqlen)


@_operator.register_fake
def _shapes(*arguments: Any, max_seqlen: int | None = None) -> list[Any]:
    inputs, _, outputs, shapes = _regroup(*arguments)
    results = allocate(inputs, outputs, shapes)
    if outputs.chunk_size:
        batch, length = inputs.k.shape[:2]
        chunks = (length + outputs.chunk_size - 1) // outputs.chunk_size
        if outputs.static_chunks:
            chunks = chunk_capacity(length, shapes[2][0], outputs.chunk_size)
        elif inputs.cu_seqlens is not None:
            chunks = torch.library.get_ctx().new_dynamic_size()
        results.append(inputs.k.new_empty(batch, chunks, *shapes[2][1:]))
    return results


def traced(inputs: Inputs, options: Options, outputs: Outputs, max_seqlen: int | None) -> list[Any]:
    for name, tensor in zip(Inputs._fields, inputs, strict=True):
        if tensor is not None and tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name}: requires a gradient, and gdnkit has no backward pass")
    results: list[Any] = torch.ops.gdnkit.delta_rule(
        list(inputs), *options, *outputs, max_seqlen=max_seqlen
    )
    return results


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def warn_while_tracing(message: str, category: type[Warning]) -> None:
    warnings.warn(message, category, stacklevel=1)
