"""ggml's gated_delta_net through ctypes, with the copy back to the cache that llama.cpp makes."""

import ctypes
import functools
import weakref
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from bench.cells import Work
from bench.peers import Job, Peer, copies_of

_F32 = 0


class _InitParams(ctypes.Structure):
    _fields_ = [("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool)]


# The result, then the parameters.
_SIGNATURES: dict[str, list[Any]] = {
    "version": [c_char_p],
    "init": [c_void_p, _InitParams],
    "free": [None, c_void_p],
    "new_tensor_4d": [c_void_p, c_void_p, c_int, *[c_int64] * 4],
    "gated_delta_net": [c_void_p, *[c_void_p] * 7, c_int64],
    "view_1d": [c_void_p, c_void_p, c_void_p, c_int64, c_size_t],
    "cpy": [c_void_p] * 4,
    "new_graph_custom": [c_void_p, c_void_p, c_size_t, c_bool],
    "build_forward_expand": [None, c_void_p, c_void_p],
    "backend_cpu_init": [c_void_p],
    "backend_cpu_set_n_threads": [None, c_void_p, c_int],
    "backend_cpu_buffer_from_ptr": [c_void_p, c_void_p, c_size_t],
    "backend_buffer_free": [None, c_void_p],
    "backend_tensor_alloc": [c_int, *[c_void_p] * 3],
    "backend_view_init": [c_int, c_void_p],
    "backend_graph_compute": [c_int, c_void_p, c_void_p],
}


def ggml_peer(folder: Path) -> Peer:
    """`folder` holds libggml-cpu.so and libggml-base.so."""
    ctypes.CDLL(str(folder / "libggml-base.so"))
    library, ggml = ctypes.CDLL(str(folder / "libggml-cpu.so")), SimpleNamespace()
    for name, (result, *parameters) in _SIGNATURES.items():
        function = getattr(library, f"ggml_{name}")
        function.restype, function.argtypes = result, parameters
        setattr(ggml, name, function)
    return Peer(
        "ggml",
        ggml.version().decode(),
        functools.partial(_prepare, ggml, ggml.backend_cpu_init()),
        packs=False,
        supports=lambda model: model.key_dim == model.value_dim,
    )


class _Context:
    """A ggml context whose tensors lie in PyTorch's memory, which it keeps alive."""

    def __init__(self, ggml: Any, graphs: int) -> None:
        self.ggml, self.held = ggml, list[Tensor]()
        self.handle = ggml.init(_InitParams((graphs + 1) << 14, None, True))
        weakref.finalize(self, ggml.free, self.handle)

    def place(self, tensor: int, memory: Tensor) -> int:
        self.held.append(memory)
        buffer = self.ggml.backend_cpu_buffer_from_ptr(memory.data_ptr(), memory.nbytes)
        weakref.finalize(self, self.ggml.backend_buffer_free, buffer)
        self.ggml.backend_tensor_alloc(buffer, tensor, memory.data_ptr())
        return tensor

    def tensor(self, memory: Tensor) -> int:
        return self.place(self.ggml.new_tensor_4d(self.handle, _F32, *memory.shape[::-1]), memory)


def _prepare(ggml: Any, backend: int, work: Work, threads: int) -> Job:
    # ggml's value head h reads key head h % Hk, so the value heads are put in that order.
    tiled = torch.arange(work.model.value_heads).view(work.model.key_heads, -1).T.flatten()
    grouped = tiled.argsort()
    q, k, *per_value_head = work.batched()
    v, g, beta = (x[:, :, tiled].view(*x.shape[:3], -1) for x in per_value_head)
    states = copies_of(work.state[:, tiled].mT, work.copies)
    result = torch.zeros(v.numel() + work.state.numel())  # o, then the final states

    context = _Context(ggml, len(states))
    inputs = [context.tensor(x.clone()) for x in (q, k, v, g, beta)]
    steps = []
    for state in states:
        cache = context.tensor(state)
        output = context.place(ggml.gated_delta_net(context.handle, *inputs, cache, 1), result)
        final = ggml.view_1d(context.handle, output, state.numel(), v.nbytes)
        stored = ggml.cpy(context.handle, final, cache)
        for view in final, stored:
            ggml.backend_view_init(view)
        graph = ggml.new_graph_custom(context.handle, 16, False)
        ggml.build_forward_expand(graph, stored)
        steps.append(functools.partial(_compute, context, backend, graph))
    ggml.backend_cpu_set_n_threads(backend, threads)
    o = result[: v.numel()].view(work.v.shape)
    return Job(steps, lambda: (o[:, grouped], states[0][:, grouped].mT))


def _compute(context: _Context, backend: int, graph: int) -> None:
    if status := context.ggml.backend_graph_compute(backend, graph):
        raise RuntimeError(f"ggml failed with status {status}")
