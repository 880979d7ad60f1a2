"""Makes NumPy arrays or PyTorch tensors, whichever the caller uses."""

import math
import sys
from collections.abc import Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from gdnkit._tracing import is_compiling


class Array(Protocol):
    """A NumPy array or a PyTorch tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> Any: ...
    def __getitem__(self, index: Any, /) -> Any: ...


ArrayT = TypeVar("ArrayT", bound=Array)

_CACHE_LINE = 64


def shape_of(name: str, value: Any) -> tuple[int, ...]:
    """The shape of an argument that has to be an array."""
    if not isinstance(value, np.ndarray):
        torch = sys.modules.get("torch")
        if torch is None or not isinstance(value, torch.Tensor):
            raise TypeError(
                f"{name}: found {type(value).__name__}, expected a NumPy array or a PyTorch tensor"
            )
    shape: tuple[int, ...] = value.shape
    return shape


def device_of(array: Any) -> str:
    return "cpu" if isinstance(array, np.ndarray) or array.is_cpu else str(array.device)


def namespace_of(array: Any) -> tuple[Any, dict[str, Any]]:
    """NumPy or PyTorch, and the keywords that make an array beside this one."""
    if isinstance(array, np.ndarray):
        return np, {}
    return sys.modules["torch"], {"device": array.device}


def dtype_name(dtype: Any) -> str:
    """Of a NumPy or PyTorch type, or of a name."""
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def empty(like: Any, shape: tuple[int, ...], dtype: Any = None) -> Any:
    """A dense array of the kind and on the device of `like`. `dtype` is a type or its name."""
    if isinstance(like, np.ndarray):
        return _aligned_empty(shape, like.dtype if dtype is None else np.dtype(dtype))
    # PyTorch parses separate sizes in half the time of a tuple, but there has to be one. A keyword
    # adds a third.
    sizes = shape or [()]
    if isinstance(dtype, str):
        dtype = getattr(sys.modules["torch"], dtype)
    if dtype is None or dtype is like.dtype:
        return like.new_empty(*sizes)
    return like.new_empty(*sizes, dtype=dtype)


def full(like: Any, shape: tuple[int, ...], value: float, dtype: Any = "float32") -> Any:
    array = empty(like, shape, dtype)
    array[...] = value
    return array


def constant(like: Any, shape: tuple[int, ...], value: float) -> Any:
    """One fp32 number, broadcast to `shape`."""
    one = full(like, (1,), value)
    return np.broadcast_to(one, shape) if isinstance(one, np.ndarray) else one.expand(shape)


def converted(array: Any, dtype: Any) -> Any:
    """`dtype` is a type or its name."""
    if isinstance(array, np.ndarray):
        return array.astype(dtype_name(dtype), copy=False)
    return array.to(getattr(sys.modules["torch"], dtype_name(dtype)))


def reshaped(name: str, array: Any, shape: tuple[int, ...]) -> Any:
    found = shape_of(name, array)
    if found == shape:
        return array
    if math.prod(found) != math.prod(shape):
        raise ValueError(f"{name}: found shape {list(found)}, expected {list(shape)}")
    return array.reshape(shape)


def indices(name: str, device: str, values: Sequence[Any]) -> Any:
    if is_compiling():  # its stand-in for NumPy lacks much of what follows
        tensor = sys.modules["torch"].tensor(list(values), device=device)
        return tensor if tensor.numel() else tensor.long()
    array = np.array(values)
    if array.size > 0 and array.dtype.kind != "i":
        raise TypeError(f"{name}: found a list of {array.dtype}, expected 64-bit integers")
    array = array.astype(np.int64, copy=False)
    if device == "cpu":
        return array
    import torch

    from gdnkit._gpu import memory_of

    if isinstance(values, range) and values:  # without a copy, which a graph could not capture
        return torch.arange(values.start, values.stop, values.step, device=memory_of(device))
    return torch.from_numpy(array).to(memory_of(device))


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """NumPy aligns to 16 bytes, which makes wide vectors straddle cache lines."""
    size = math.prod(shape) * dtype.itemsize
    if size < 1 << 16:  # aligning would cost more than it saves
        return np.empty(shape, dtype)
    buffer = np.empty(size + _CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % _CACHE_LINE)
