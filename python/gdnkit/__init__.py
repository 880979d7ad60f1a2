"""Gated DeltaNet and KDA kernels for NumPy, PyTorch and transformers.

Importing gdnkit does not import PyTorch.
"""

from gdnkit import _native, distributed
from gdnkit._accelerate import Acceleration, accelerate, kernel_mapping
from gdnkit._arrays import Array
from gdnkit._dropin import (
    chunk_gated_delta_rule,
    chunk_kda,
    fused_recurrent_gated_delta_rule,
    fused_recurrent_kda,
    fused_recurrent_kda_fwd,
)
from gdnkit._gates import fused_gdn_gate, fused_kda_gate
from gdnkit._operands import Indices, Operands, Pool
from gdnkit._plan import Draft, Kernel, Plan, Precision, kernels

__version__ = _native.version()

__all__ = [
    "Acceleration",
    "Array",
    "Draft",
    "Indices",
    "Kernel",
    "Operands",
    "Plan",
    "Pool",
    "Precision",
    "accelerate",
    "chunk_gated_delta_rule",
    "chunk_kda",
    "distributed",
    "fused_gdn_gate",
    "fused_kda_gate",
    "fused_recurrent_gated_delta_rule",
    "fused_recurrent_kda",
    "fused_recurrent_kda_fwd",
    "kernel_mapping",
    "kernels",
]
