"""The layer's convolution and norm in PyTorch's operations, in fp32 as in the library."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from gdnkit._plan import Plan


def channels_of(parts: Any, axis: int) -> Tensor | None:
    """One tensor over the fused q|k|v channels, from that or from three with [H, D] at `axis`."""
    if isinstance(parts, tuple):
        return torch.cat([part.flatten(axis, axis + 1) for part in parts], dim=axis)
    fused: Tensor | None = parts
    return fused


def zero_padding(fields: dict[str, Any]) -> dict[str, Tensor]:
    """The tokens after the last sequence may hold NaN, which would reach the weights' gradients."""
    axis = fields["q"].ndim - 3
    is_padding = torch.arange(fields["q"].shape[axis]) >= torch.as_tensor(fields["cu_seqlens"])[-1]
    return {
        name: x.masked_fill(is_padding.view(-1, *[1] * (x.ndim - axis - 1)), 0)
        for name in ("q", "k", "v", "z")
        if (x := fields.get(name)) is not None
    }


def convolve(
    plan: Plan, fields: dict[str, Any], history: Tensor | None
) -> tuple[dict[str, Tensor], Tensor]:
    """q, k and v after the convolution, and each sequence's history after them."""
    axes, reach = fields["q"].ndim - 2, plan.conv_width - 1
    x = torch.cat([fields[name].flatten(axes).float() for name in "qkv"], dim=-1)
    rows = x.flatten(0, -2)[None] if axes == 1 or "cu_seqlens" in fields else x
    before = None if history is None else history.mT.float()
    if "cu_seqlens" in fields:
        y, after = _convolve_packed(plan, fields, rows[0], before)
    else:
        if before is None:
            before = x.new_zeros(rows.shape[0], reach, x.shape[-1])
        stream = torch.cat([before, rows], dim=1)
        y, after = _convolve_stream(plan, fields, stream), stream[:, rows.shape[1] :]
    keys = plan.key_heads * plan.key_dim
    parts = y.reshape(x.shape).split_with_sizes([keys, keys, x.shape[-1] - 2 * keys], dim=-1)
    named = zip("qkv", parts, strict=True)
    return {name: part.reshape(fields[name].shape) for name, part in named}, after.mT


def _convolve_packed(
    plan: Plan, fields: dict[str, Any], x: Tensor, before: Tensor | None
) -> tuple[Tensor, Tensor]:
    """In one stream, in which each sequence follows its history."""
    reach, tokens = plan.conv_width - 1, torch.arange(x.shape[0])
    # Clamped, so that bad bounds get as far as the library's check.
    bounds = torch.as_tensor(fields["cu_seqlens"]).long().clamp(0, x.shape[0])
    places = tokens + torch.searchsorted(bounds, tokens, right=True).clamp(min=1) * reach
    gaps = torch.arange(bounds.shape[0] - 1)[:, None] * reach + torch.arange(reach)
    stream = x.new_zeros(x.shape[0] + bounds.shape[0] * reach, x.shape[1]).index_copy(0, places, x)
    if before is not None:
        stream = stream.index_put((bounds[:-1, None] + gaps,), before)
    y = _convolve_stream(plan, fields, stream[None])[0]
    return y.index_select(0, places - reach), stream[bounds[1:, None] + gaps]


def _convolve_stream(plan: Plan, fields: dict[str, Any], stream: Tensor) -> Tensor:
    """[B, W - 1 + T, C] becomes [B, T, C]."""
    if stream.shape[1] < plan.conv_width:
        return stream[:, :0]
    weight: Any = channels_of(fields["conv_weight"], axis=0)
    bias = channels_of(fields.get("conv_bias"), axis=0)
    # As an image with its channels last, which PyTorch convolves where it lies.
    y = functional.conv2d(
        stream[:, None].permute(0, 3, 1, 2),
        weight.float()[:, None, None],
        None if bias is None else bias.float(),
        groups=stream.shape[2],
    ).permute(0, 2, 3, 1)[:, 0]
    return functional.silu(y) if plan.conv_activation == "silu" else y


def normalize(plan: Plan, o: Tensor, z: Tensor, weight: Tensor) -> Tensor:
    """Its steps are cheap, so they are repeated in the backward pass rather than saved."""
    steps = functools.partial(_normalize, plan)
    y: Tensor = checkpoint(steps, o, z, weight, use_reentrant=False, preserve_rng_state=False)
    return y


def _normalize(plan: Plan, o: Tensor, z: Tensor, weight: Tensor) -> Tensor:
    shape = -1, plan.value_heads, plan.value_dim
    o, z = o.view(shape), z.float().reshape(shape)
    gate = functional.silu(z) if plan.norm_activation == "silu" else z.sigmoid()
    return o * torch.rsqrt(o.square().mean(-1, keepdim=True) + plan.norm_eps) * weight * gate
