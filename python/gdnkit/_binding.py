"""What lies behind a `Plan`: the library's own plan, on its device, called with named fields."""

import json
from collections.abc import Sequence
from typing import Any

from gdnkit import _native
from gdnkit._calls import CALLS
from gdnkit._operands import INDICES


class Binding:
    """`settings` are the fields of a Plan."""

    def __init__(self, settings: dict[str, Any]) -> None:
        kernel, options = settings["kernel"], _as_options(settings)
        if not isinstance(kernel, str | None):
            raise TypeError(f"kernel: found {kernel!r}, expected a name or None")
        self.gpu_index: int | None = None
        if options["device"] in ("cpu", "cpu:0"):
            self.device = options["device"] = "cpu"
            self.native = _native.Plan(options, kernel, 0)
        elif options["device"].partition(":")[0] == "cuda":
            from gdnkit import _gpu

            self.native, self.gpu_index = _gpu.create(options, kernel)
            self.device = f"cuda:{self.gpu_index}"
        else:
            raise ValueError(f"device: found {options['device']}, expected cpu or cuda")

        # What stands for the plan in a compiler's graph.
        self.description = json.dumps(settings | {"device": self.device}, default=_as_plain)
        dims = settings["key_dim"], settings["value_dim"]
        rows, columns = dims[::-1] if settings["state_layout"] == "vk" else dims
        self.state_dims: tuple[int, int, int] = settings["value_heads"], rows, columns
        self.journal_words_per_token = self.native.journal_size(1, 0) // 4
        self.journal_words_per_sequence = self.native.journal_size(0, 1) // 4

    def perform(
        self, call: str, fields: dict[str, Any], threads: int, traced: bool
    ) -> tuple[Any, ...]:
        """One of CALLS. Returns the arrays that it makes."""
        if traced:
            from gdnkit.operators._plan import record

            return record(self.description, call, fields, threads)
        function, _, allocate = CALLS[call]
        results = allocate(self, fields)
        self.call(function, fields, threads, results)
        return results

    def call(
        self, function: str, fields: dict[str, Any], threads: int, uninitialised: Sequence[Any] = ()
    ) -> None:
        """`uninitialised` are the outputs that were allocated for this call."""
        if self.gpu_index is None:
            getattr(self.native, function)(fields, threads, None)
            return
        from gdnkit import _gpu

        # A GPU cannot raise over a bad index. It skips the sequence, and leaves its rows unwritten.
        if any(fields.get(name) is not None for name in INDICES):
            for output in uninitialised:
                output[...] = 0
        _gpu.call(getattr(self.native, function), fields, self.gpu_index)


def _as_options(settings: dict[str, Any]) -> dict[str, str]:
    return {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in settings.items()
        if name != "kernel" and (name != "scale" or value is not None)
    }


def _as_plain(value: Any) -> Any:
    """For JSON, which does not know NumPy's scalars."""
    return value.item() if hasattr(value, "item") else str(value)
