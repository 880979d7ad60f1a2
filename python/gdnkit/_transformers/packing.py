"""Samples that share a row, as transformers' collators describe them."""

from typing import Any

import torch
from torch import Tensor


def is_packed(keywords: dict[str, Any]) -> bool:
    return keywords.get("cu_seq_lens_q") is not None or keywords.get("seq_idx") is not None


def bounds_of_samples(x: Tensor, keywords: dict[str, Any]) -> Tensor:
    """cu_seqlens over all the rows' tokens."""
    bounds, samples = keywords.get("cu_seq_lens_q"), keywords.get("seq_idx")
    batch, length = x.shape[:2]
    if bounds is not None:
        starts = torch.as_tensor(bounds, device=x.device)
        if starts.ndim != 1 or starts.is_floating_point():
            raise ValueError(
                f"cu_seq_lens_q: found {starts.dtype} of shape {list(starts.shape)}, "
                "expected N + 1 integers"
            )
    else:
        samples = torch.as_tensor(samples, device=x.device)
        if samples.shape != (batch, length):
            raise ValueError(
                f"seq_idx: found shape {list(samples.shape)}, expected {[batch, length]}"
            )
        starts = samples.diff(prepend=samples[:, :1] - 1).flatten().nonzero()[:, 0]
    # Any tokens after the last bound are one more sample.
    return torch.nn.functional.pad(starts, (0, 1), value=batch * length)
