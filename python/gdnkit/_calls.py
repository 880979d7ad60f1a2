"""The calls of a plan: the library's function for each, and the arrays that it returns."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from gdnkit._arrays import empty, shape_of

if TYPE_CHECKING:
    from gdnkit._binding import Binding


class Call(NamedTuple):
    function: str
    results: int
    # Adds the results to the fields and returns them. o comes last, and not if the caller gave it.
    allocate: Callable[[Binding, dict[str, Any]], tuple[Any, ...]]


def sequences_in(fields: dict[str, Any]) -> int:
    if fields.get("cu_seqlens") is not None:
        return max(math.prod(shape_of("cu_seqlens", fields["cu_seqlens"])) - 1, 0)
    return math.prod(shape_of("q", fields.get("q"))[:-3])


def _nothing(binding: Binding, fields: dict[str, Any]) -> tuple[Any, ...]:
    return ()


def _output(binding: Binding, fields: dict[str, Any]) -> tuple[Any, ...]:
    if fields.get("o") is not None:
        return ()
    v = fields.get("v")
    o = fields["o"] = empty(v, shape_of("v", v))
    return (o,)


def _journal_and_output(binding: Binding, fields: dict[str, Any]) -> tuple[Any, ...]:
    tokens = math.prod(shape_of("q", fields.get("q"))[:-2])
    # A bound that is linear in the counts, so that they may be symbolic.
    words = tokens * binding.journal_words_per_token
    words += (sequences_in(fields) + 1) * binding.journal_words_per_sequence
    fields["journal"] = empty(fields["q"], (words,), "int32")
    return fields["journal"], *_output(binding, fields)


def _convolved(binding: Binding, fields: dict[str, Any]) -> tuple[Any, ...]:
    outputs = tuple(empty(fields.get(name), shape_of(name, fields.get(name))) for name in "qkv")
    fields["conv_out"] = outputs
    return outputs


def _states(binding: Binding, fields: dict[str, Any]) -> tuple[Any, ...]:
    count = math.prod(shape_of("slots", fields["read_slots"]))
    fields["state_out"] = empty(fields["state_in"], (count, *binding.state_dims), "float32")
    return (fields["state_out"],)


CALLS = {
    "run": Call("run", 1, _output),
    "verify": Call("verify", 2, _journal_and_output),
    "commit": Call("commit", 0, _nothing),
    "convolve": Call("convolve", 3, _convolved),
    "normalize": Call("normalize", 1, _output),
    "read_state": Call("copy_states", 1, _states),
    "write_state": Call("copy_states", 0, _nothing),
}
