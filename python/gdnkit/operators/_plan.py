"""Each call of a plan as an operator of that name, with a _ after it if it writes to an operand.

A graph holds the plan as JSON, and the operands as two lists of tensors with their names. In
"q,conv_bias.0,state_in=state_out", a suffix marks a part of a tuple, and = joins the names of one
tensor: were it passed twice, a compiler could copy one of the two and undo the update in place.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gdnkit._calls import CALLS
from gdnkit._operands import WRITTEN
from gdnkit._plan import binding_of
from gdnkit.operators._checks import as_operand
from gdnkit.operators._plans import described

_ARGUMENTS = "str plan, int threads, SymInt? max_seqlen, str names, Tensor[] read"


def record(description: str, call: str, fields: dict[str, Any], threads: int) -> tuple[Any, ...]:
    operands = []
    for name, value in fields.items():
        if isinstance(value, tuple):
            operands += [(name, f"{name}.{i}", part) for i, part in enumerate(value)]
        elif value is not None and name != "max_seqlen":
            operands.append((name, name, value))

    written: list[Any] = []
    for name, _, array in operands:
        if name in WRITTEN and not any(array is other for other in written):
            written.append(array)
    read, read_names = [], []
    aliases: list[list[str]] = [[] for _ in written]
    for name, label, array in operands:
        tensor = as_operand(name, array, written=name in WRITTEN)
        if places := [i for i, other in enumerate(written) if array is other]:
            aliases[places[0]].append(label)
        else:
            read.append(tensor)
            read_names.append(label)

    names = ",".join(read_names + ["=".join(labels) for labels in aliases])
    arguments = description, threads, fields.get("max_seqlen"), names, read
    if written:
        results = getattr(torch.ops.gdnkit, call + "_")(*arguments, written)
    else:
        results = getattr(torch.ops.gdnkit, call)(*arguments)
    return (results,) if CALLS[call].results == 1 else results or ()


def _fields(names: str, tensors: list[Tensor]) -> dict[str, Any]:
    labelled = zip(names.split(","), tensors, strict=True)
    tensor_of = {label: tensor for labels, tensor in labelled for label in labels.split("=")}
    fields: dict[str, Any] = {}
    for label in sorted(tensor_of):
        name, is_part, _ = label.partition(".")
        fields[name] = (*fields.get(name, ()), tensor_of[label]) if is_part else tensor_of[label]
    return fields


def _implementation(call: str, with_values: bool) -> Callable[..., Any]:
    def implementation(
        description: str,
        threads: int,
        max_seqlen: int | None,
        names: str,
        read: Sequence[Tensor],
        written: Sequence[Tensor] = (),
    ) -> Any:
        binding = binding_of(described(description))
        fields = _fields(names, [*read, *written]) | {"max_seqlen": max_seqlen}
        if with_values:
            results = binding.perform(call, fields, threads, traced=False)
        else:
            results = CALLS[call].allocate(binding, fields)
        if len(results) < CALLS[call].results:  # o went to the caller's tensor
            results = *results, read[0].new_empty(0)
        return results[0] if len(results) == 1 else results or None

    return implementation


def _register(call: str, writes: bool) -> None:
    written = ", Tensor(a!)[] written" if writes else ""
    torch.library.custom_op(
        f"gdnkit::{call}{'_' if writes else ''}",
        _implementation(call, with_values=True),
        mutates_args=["written"] if writes else [],
        schema=f"({_ARGUMENTS}{written}) -> ({', '.join(['Tensor'] * CALLS[call].results)})",
    ).register_fake(_implementation(call, with_values=False))


for _call in CALLS:
    if _call != "read_state":
        _register(_call, writes=True)
    if CALLS[_call].results:
        _register(_call, writes=False)
