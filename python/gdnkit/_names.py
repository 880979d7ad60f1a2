"""Rewords the library's errors for a caller who uses flash-linear-attention's names."""

import re

from gdnkit._pooled import Pooling

_NAMES = {
    "key_heads": "q.shape[2]",
    "key_dim": "q.shape[3]",
    "value_heads": "v.shape[2]",
    "value_dim": "v.shape[3]",
    "gate_bound": "lower_bound",
    "state_in": "initial_state",
}
_POOL_NAMES = {
    "state_out": "initial_state",
    "snapshots": "initial_state",
    "snapshot": "entry",
    "read_slots": "ssm_state_indices",
    "write_slots": "ssm_state_indices",
    "snapshot_slots": "ssm_state_indices.flatten()",
}


def in_callers_names(error: Exception, pooling: Pooling | None = None, g: str = "g") -> Exception:
    names = _NAMES | {"g": g}
    if pooling is not None:
        names |= _POOL_NAMES
        if pooling.in_place and getattr(pooling.ssm_state_indices, "ndim", 0) == 2:
            names["max_seqlen"] = "max_seqlen or ssm_state_indices.shape[1]"
    error.args = (re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(error)),)
    return error
