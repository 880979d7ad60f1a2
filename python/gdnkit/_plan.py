"""Plans: the whole library, for one layer shape and its options."""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, cast

from gdnkit import _native
from gdnkit._arrays import Array, ArrayT, dtype_name, full, shape_of
from gdnkit._binding import Binding
from gdnkit._operands import (
    Indices,
    Operands,
    Pool,
    States,
    add_operands,
    as_indices,
    states_of,
    used_by,
)
from gdnkit._tracing import is_traced, needs_gradient

if TYPE_CHECKING:
    from typing_extensions import Unpack

Precision: TypeAlias = Literal["precise", "fast", "reproducible"]

_COMMIT_FIELDS = ("journal", "status_word", *used_by("commit"))


class Kernel(NamedTuple):
    name: str
    device: str
    algorithm: str
    available: bool
    reason: str  # why it was chosen, or why it is unavailable


def kernels() -> list[Kernel]:
    """The kernels of this build, whether or not this machine can run them."""
    return [Kernel(*fields) for fields in _native.kernels()]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """A checked set of options and its choice of kernels. Threads may share one.

    Calls take token arrays as [T, H, D], packed by `cu_seqlens`, or as [N, L, H, D]. Their
    `threads` defaults to PyTorch's setting for tensors and to OpenMP's for NumPy arrays.
    PyTorch's tracers see each call as an operator.
    """

    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int

    device: str = "cpu"  # or "cuda", "cuda:1" or a torch.device; as in PyTorch, AMD is "cuda" too
    precision: Precision = "precise"
    kernel: str | None = None  # default: GDNKIT_KERNEL, else the fastest

    head_map: Literal["grouped", "tiled"] = "grouped"
    state_layout: Literal["kv", "vk"] = "kv"
    per_channel_gate: bool = False
    gate: Literal["log", "softplus", "bounded"] = "log"
    beta_form: Literal["given", "sigmoid", "2sigmoid"] = "given"
    qk_l2norm: bool = False
    scale: float | None = None  # default: 1 / sqrt(key_dim)
    l2norm_eps: float = 1e-6
    gate_bound: float = -5.0

    conv_width: int = 0
    conv_activation: Literal["none", "silu"] = "silu"
    gated_norm: bool = False
    norm_activation: Literal["silu", "sigmoid"] = "silu"
    norm_eps: float = 1e-6

    l2norm_floor: float = 0.0

    if TYPE_CHECKING:  # set below, and not a field at run time
        _binding: Binding = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        binding = Binding(self.__getstate__())
        vars(self).update(device=binding.device, _binding=binding)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def kernel_for(self, length: int, *, operation: str = "run", tree: bool = False) -> Kernel:
        """The kernel that a sequence of `length` tokens takes, and why.

        `operation` is the name of a call, such as "verify", and `tree` says that it has parent_ids.
        """
        return Kernel(*self._binding.native.kernel_for(length, str(operation), bool(tree)))

    def state_shape(self, slots: int) -> tuple[int, int, int, int]:
        return slots, *self._binding.state_dims

    def new_pool(
        self, slots: int, like: ArrayT, dtype: Any = "float32", deferred: int | None = None
    ) -> Pool[ArrayT]:
        """Zeroed slots, as arrays of the kind and on the device of `like`.

        "int16", or "float32" with `deferred`, makes a compact pool. Its slots keep up to `deferred`
        updates (by default 8) in a log, and rewrite their state only when that is full.
        """
        shape_of("like", like)
        if slots < 0:
            raise ValueError(f"slots: found {slots}, expected 0 or more")
        if isinstance(dtype, str) and dtype not in ("float32", "bfloat16", "float16", "int16"):
            raise ValueError(
                f"dtype: found {dtype!r}, expected float32, bfloat16, float16 or int16"
            )
        if dtype_name(dtype) == "int16" or deferred is not None:
            state = full(like, (slots, self._slot_size(dtype_name(dtype), deferred)), 0, "uint8")
            dtype = "float32"
        else:
            state = full(like, self.state_shape(slots), 0, dtype)
        if self.conv_width < 2:
            return Pool(state)
        channels = 2 * self.key_heads * self.key_dim + self.value_heads * self.value_dim
        # Stored with the channels innermost, the order in which the kernels read them.
        history = full(like, (slots, self.conv_width - 1, channels), 0, dtype)
        return Pool(state, history.swapaxes(1, 2))

    def _slot_size(self, storage: str, deferred: int | None) -> int:
        if storage not in ("float32", "int16"):
            raise ValueError(f"dtype: found {storage}, expected float32 or int16 with `deferred`")
        if deferred is None:
            deferred = 8
        if isinstance(deferred, bool) or not isinstance(deferred, numbers.Integral):
            raise TypeError(f"deferred: found {type(deferred).__name__}, expected an int")
        if not 0 <= deferred <= _native.MAX_DEFERRED:
            raise ValueError(f"deferred: found {deferred}, expected 0 to {_native.MAX_DEFERRED}")
        return self._binding.native.slot_size(storage == "int16", int(deferred))

    def read_state(
        self, pool: Pool[ArrayT] | ArrayT, slots: Indices | None = None, *, threads: int = 0
    ) -> ArrayT:
        """The states in these slots, by default all, as a new fp32 array. -1 gives zeros."""
        source = states_of(pool)
        fields = {"state_in": source, "read_slots": self._slot_list(source, slots)[0]}
        states: ArrayT = self._binding.perform("read_state", fields, threads, is_traced(source))[0]
        return states

    def write_state(
        self, pool: States, slots: Indices | None, states: Array, *, threads: int = 0
    ) -> None:
        """Puts states of any type and strides into these slots, and leaves their histories."""
        target = states_of(pool)
        slots, count = self._slot_list(target, slots)
        if (shape := shape_of("states", states))[:1] != (count,):
            raise ValueError(
                f"states: found shape {list(shape)}, expected one for each of {count} slots"
            )
        fields = {"state_in": states, "write_slots": slots, "state_out": target}
        self._binding.perform("write_state", fields, threads, is_traced(target))

    def _slot_list(self, pool: Array, slots: Indices | None) -> tuple[Array, int]:
        everything = range(math.prod(shape_of("pool", pool)[:1]))
        listed = as_indices("slots", self.device, everything if slots is None else slots)
        return listed, math.prod(shape_of("slots", listed))

    def split_qkv(self, fused: ArrayT) -> tuple[ArrayT, ArrayT, ArrayT]:
        """Views of q, k and v, each [..., H, D], on rows that start with the q|k|v channels."""
        *tokens, width = shape_of("fused", fused)
        keys = self.key_heads * self.key_dim
        channels = 2 * keys + self.value_heads * self.value_dim
        if width < channels:
            raise ValueError(f"fused: found rows of {width}, expected at least {channels}")
        return (
            fused[..., :keys].reshape(*tokens, self.key_heads, self.key_dim),
            fused[..., keys : 2 * keys].reshape(*tokens, self.key_heads, self.key_dim),
            fused[..., 2 * keys : channels].reshape(*tokens, self.value_heads, self.value_dim),
        )

    def run(
        self,
        q: ArrayT,
        k: ArrayT,
        v: ArrayT,
        g: ArrayT | None,
        beta: ArrayT,
        *,
        out: ArrayT | None = None,
        threads: int = 0,
        **operands: Unpack[Operands],
    ) -> ArrayT:
        """Prefill and decode: the recurrence, with the convolution and norm if the plan has them.

        Returns o, shaped and typed like v, in `out` if that is given. States are written to
        `pool` or `state_out`, and to `snapshots`. On a CPU it has gradients, except for trees,
        snapshots and compact pools.
        """
        fields: dict[str, Any] = {"q": q, "k": k, "v": v, "g": g, "beta": beta, "o": out}
        if operands:
            add_operands(fields, operands, self.device, self.conv_width > 1)
        try:
            results = self._binding.perform("run", fields, threads, is_traced(v))
            return results[0] if out is None else out
        except ValueError:
            if not needs_gradient(fields.values()):
                raise
        from gdnkit._training.run import run_with_gradients

        return cast(ArrayT, run_with_gradients(self, fields | {"o": out}, threads))

    def verify(
        self,
        q: ArrayT,
        k: ArrayT,
        v: ArrayT,
        g: ArrayT | None,
        beta: ArrayT,
        *,
        out: ArrayT | None = None,
        threads: int = 0,
        **operands: Unpack[Operands],
    ) -> tuple[ArrayT, Draft]:
        """As `run`, for draft chains or trees: the states move only on the draft's `commit`."""
        fields: dict[str, Any] = {"q": q, "k": k, "v": v, "g": g, "beta": beta, "o": out}
        add_operands(fields, operands, self.device, self.conv_width > 1)
        results = self._binding.perform("verify", fields, threads, is_traced(v))
        fields["journal"] = results[0]
        draft = Draft(self, {name: fields.get(name) for name in _COMMIT_FIELDS})
        return results[1] if out is None else out, draft

    def convolve(
        self, q: ArrayT, k: ArrayT, v: ArrayT, *, threads: int = 0, **operands: Unpack[Operands]
    ) -> tuple[ArrayT, ArrayT, ArrayT]:
        """The causal convolution alone. It moves the histories and leaves the states."""
        fields: dict[str, Any] = {"q": q, "k": k, "v": v}
        add_operands(fields, operands, self.device, self.conv_width > 1)
        return self._binding.perform("convolve", fields, threads, is_traced(v))

    def normalize(
        self,
        v: ArrayT,
        z: ArrayT,
        norm_weight: ArrayT,
        *,
        out: ArrayT | None = None,
        threads: int = 0,
    ) -> ArrayT:
        """The gated norm alone: RMSNorm(v) * norm_weight * norm_activation(z)."""
        fields = {"v": v, "z": z, "norm_weight": norm_weight, "o": out}
        results = self._binding.perform("normalize", fields, threads, is_traced(v))
        return results[0] if out is None else out


def binding_of(plan: Plan) -> Binding:
    """For the package's modules that pass the library's fields themselves."""
    return plan._binding


class Draft:
    """The journal of a `Plan.verify`, with the pool and the slots that it was given."""

    def __init__(self, plan: Plan, fields: dict[str, Any]) -> None:
        self._plan = plan
        self._fields: dict[str, Any] | None = fields

    def commit(
        self, last_accepted: Indices, *, write_slots: Indices | None = None, threads: int = 0
    ) -> None:
        """Moves each sequence to just after one of its drafts, or with -1 nowhere.

        `write_slots` takes the place of the verify's. A slot of -1 drops that sequence, as does
        accepting nothing in place. The slots that the others read must not have changed since.
        """
        if self._fields is None:
            raise ValueError("this draft has already been committed")
        if self._fields["state_out"] is None:
            raise ValueError("nowhere to commit to: verify was given neither pool nor state_out")
        fields = {name: value for name, value in self._fields.items() if value is not None}
        device = self._plan.device
        fields["last_accepted"] = as_indices("last_accepted", device, last_accepted)
        if write_slots is not None:
            fields["write_slots"] = as_indices("write_slots", device, write_slots)
            if "read_slots" not in fields:  # a pool takes both lists
                count = math.prod(shape_of("last_accepted", fields["last_accepted"]))
                fields["read_slots"] = as_indices("read_slots", device, range(count))
        binding_of(self._plan).perform("commit", fields, threads, is_traced(fields["journal"]))
        self._fields = None
