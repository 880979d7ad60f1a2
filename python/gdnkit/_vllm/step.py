"""One step of the engine as calls of a plan, from vLLM's `GDNAttentionMetadata`.

Indices stay on their device and every shape follows from the host's counts, so the same code serves
a CPU, a GPU and the capture of a CUDA graph.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gdnkit._operands import Pool
from gdnkit._plan import Plan


class Tokens(NamedTuple):
    """The outputs of a layer's input projections, with a row for each token."""

    qkv: Tensor  # [T, C]
    g: Tensor
    beta: Tensor
    z: Tensor


class Layer(NamedTuple):
    plan: Plan
    weights: dict[str, Any]  # keywords of `Plan.run`

    def run(self, tokens: Tokens, out: Tensor | None, **operands: Any) -> Tensor:
        q, k, v = self.plan.split_qkv(tokens.qkv)
        return self.plan.run(
            q, k, v, tokens.g, tokens.beta, z=tokens.z, out=out, **self.weights, **operands
        )


class Cache(NamedTuple):
    states: Tensor
    histories: Tensor  # [S, C, W - 1 + drafts]

    def pool(self, plan: Plan) -> Pool[Tensor]:
        return Pool(self.states, self.histories[:, :, : plan.conv_width - 1])


def run_step(layer: Layer, cache: Cache, metadata: Any, tokens: Tokens, out: Tensor) -> None:
    """Moves the cache and writes every row of `out`. Those of padding are zeros."""
    if metadata.spec_sequence_masks is None:
        _advance(layer, cache, metadata, tokens, out)
    elif metadata.num_prefills == 0:  # beside drafts, vLLM counts a decode as a prefill
        _try_drafts(layer, cache, metadata, tokens, out)
    else:
        out.zero_()
        for run, rows in (
            (_advance, metadata.non_spec_token_indx),
            (_try_drafts, metadata.spec_token_indx),
        ):
            out[rows] = run(layer, cache, metadata, Tokens(*(x[rows] for x in tokens)), None)


def _without_null(blocks: Tensor) -> Tensor:
    """Block 0 belongs to no request. Padding and dummy runs name it, and must not write it."""
    return torch.threshold(blocks, 0, -1)


def _advance(
    layer: Layer, cache: Cache, metadata: Any, tokens: Tokens, out: Tensor | None
) -> Tensor:
    """Prefills and decodes, each in place in its request's slot."""
    bounds, has_prefills = metadata.non_spec_query_start_loc, metadata.num_prefills > 0
    if has_prefills:  # padding would count as new requests, and have its slots cleared
        bounds = bounds[: metadata.num_decodes + metadata.num_prefills + 1]
    count = bounds.shape[0] - 1  # the block table may have more rows
    slots = read_slots = _without_null(metadata.non_spec_state_indices_tensor[:count])
    if has_prefills:
        read_slots = torch.where(metadata.has_initial_state[:count], slots, -1)
    return layer.run(
        tokens,
        out,
        cu_seqlens=bounds,
        max_seqlen=None if has_prefills else 1,
        pool=cache.pool(layer.plan),
        read_slots=read_slots,
        write_slots=slots,
    )


def _try_drafts(
    layer: Layer, cache: Cache, metadata: Any, tokens: Tokens, out: Tensor | None
) -> Tensor:
    """A request has a slot for the state after each of its tokens, and one long history.

    The history lies in its first slot: the W - 2 inputs before this step's tokens, and then those.
    So if the last step's token t was the last one accepted, this step starts from slot t and from
    the history's column t.
    """
    blocks, bounds = metadata.spec_state_indices_tensor, metadata.spec_query_start_loc
    columns = cache.histories.transpose(1, 2)
    window, first = layer.plan.conv_width - 1, blocks[:, 0]
    last_accepted = (metadata.num_accepted_tokens[:, None] - 1).clamp(min=0).long()

    # A plan reads a state and its history from one slot. vLLM leaves the later histories unused.
    resumed = blocks.gather(1, last_accepted)[:, 0]
    offsets = last_accepted + torch.arange(window, device=blocks.device)
    columns[resumed, :window] = columns[first[:, None], offsets]

    rows = bounds[:-1, None] + torch.arange(blocks.shape[1], device=blocks.device)
    present = (rows < bounds[1:, None]) & (blocks > 0)
    rows = rows * present
    pool = cache.pool(layer.plan)
    o = layer.run(
        tokens,
        out,
        cu_seqlens=bounds,
        max_seqlen=blocks.shape[1],
        state_in=pool,
        read_slots=_without_null(resumed),
        snapshots=pool,
        snapshot_at=rows.flatten(),
        snapshot_slots=torch.where(present, blocks, -1).flatten(),
    )
    # The first token's snapshot has written the history up to that token.
    drafts = tokens.qkv[rows[:, 1:]].to(columns.dtype)
    columns[first, window:] = torch.where(present[:, 1:, None], drafts, columns[first, window:])
    return o
