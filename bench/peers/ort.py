"""ONNX Runtime's two operators for this recurrence, with inputs and outputs bound in advance."""

from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper
from torch import Tensor

from bench.cells import Work
from bench.peers import Job, Peer, copies_of


def linear_attention_peer() -> Peer:
    return Peer("ORT LinearAttention", onnxruntime.__version__, _linear_attention, packs=False)


def gated_delta_net_peer() -> Peer:
    return Peer("ORT GatedDeltaNet", onnxruntime.__version__, _gated_delta_net)


def _linear_attention(work: Work, threads: int) -> Job:
    q, k, v, g, beta = (x.flatten(2) for x in work.batched())
    states, o = copies_of(work.state, work.copies), torch.zeros_like(v)
    inputs = {"q": q, "k": k, "v": v, "state": states[0], "g": g, "beta": beta}
    heads = {"q_num_heads": work.model.key_heads, "kv_num_heads": work.model.value_heads}
    session = _session("LinearAttention", inputs, heads, threads)
    steps = [_bind(session, inputs | {"state": state}, o) for state in states]
    return Job(steps, lambda: (o.view(work.v.shape), states[0]))


def _gated_delta_net(work: Work, threads: int) -> Job:
    q, k, v, g, beta = work.tokens
    states, o = copies_of(work.state.mT, work.copies), torch.zeros_like(v)
    inputs = {"q": q, "k": k, "v": v, "cu_seqlens": work.cu_seqlens(), "g": g, "beta": beta}
    inputs["state"] = states[0]
    session = _session("GatedDeltaNet", inputs, {}, threads)
    steps = [_bind(session, inputs | {"state": state}, o) for state in states]
    return Job(steps, lambda: (o, states[0].mT))


def _session(
    operator: str, inputs: dict[str, Any], attributes: dict[str, Any], threads: int
) -> Any:
    names = ["" if tensor is None else name for name, tensor in inputs.items()]
    node = helper.make_node(operator, names, ["o", "final"], domain="com.microsoft", **attributes)

    def declare(name: str) -> Any:
        kind = TensorProto.INT32 if name == "cu_seqlens" else TensorProto.FLOAT
        return helper.make_tensor_value_info(name, kind, None)

    declared = [[declare(name) for name in group if name] for group in (names, node.output)]
    graph = helper.make_graph([node], operator, declared[0], declared[1])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def _bind(session: Any, inputs: dict[str, Any], o: Tensor) -> Any:
    binding = session.io_binding()
    for name, tensor in inputs.items():
        if tensor is not None:
            binding.bind_cpu_input(name, tensor.numpy())
    for name, tensor in ("o", o), ("final", inputs["state"]):
        binding.bind_output(name, "cpu", 0, np.float32, tensor.shape, tensor.data_ptr())
    # The binding holds only the outputs' addresses, so the step keeps their memory alive.
    return lambda held=(o, inputs): session.run_with_iobinding(binding)
