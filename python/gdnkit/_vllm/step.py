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
        plan, qkv = self.plan, tokens.qkv
        if plan.key_dim == plan.value_dim:  # two operations for six, which shows in a decode
            heads = plan.key_heads, plan.key_heads, plan.value_heads
            q, k, v = qkv.view(qkv.shape[0], sum(heads), plan.key_dim).split_with_sizes(heads, 1)
        else:
            q, k, v = plan.split_qkv(qkv)
        return plan.run(
            q, k, v, tokens.g, tokens.beta, z=tokens.z, out=out, **self.weights, **operands
        )


class Cache:
    """Views of vLLM's cache. Its `histories` are [S, W - 1 + drafts, C].

    With `compact_bytes`, that many bytes at the start of each state are a compact slot.
    """

    def __init__(
        self, plan: Plan, states: Tensor, histories: Tensor, compact_bytes: int = 0
    ) -> None:
        if compact_bytes:
            states = states.view(len(states), -1).view(torch.uint8)[:, :compact_bytes]
        else:
            states = states.view(plan.state_shape(len(states)))
        self.histories = histories
        self.pool = Pool(states, histories[:, : plan.conv_width - 1].mT)


class Step:
    """It depends on no layer's tensors, so all that share the metadata can share it."""

    def __init__(self, metadata: Any, conv_width: int) -> None:
        self._parts: list[tuple[_Sequences | _Drafts, Tensor | None]] = []
        has_drafts = metadata.spec_sequence_masks is not None
        if not has_drafts or metadata.num_prefills > 0:  # beside drafts, a decode is a prefill
            self._parts.append((_Sequences(metadata), metadata.non_spec_token_indx))
        if has_drafts:
            self._parts.append((_Drafts(metadata, conv_width - 1), metadata.spec_token_indx))

    def run(self, layer: Layer, cache: Cache, tokens: Tokens, out: Tensor) -> None:
        """Moves the cache and writes every row of `out`. Those of padding are zeros."""
        if len(self._parts) == 1:
            self._parts[0][0].run(layer, cache, tokens, out)
            return
        out.zero_()
        for part, rows in self._parts:
            out[rows] = part.run(layer, cache, Tokens(*(x[rows] for x in tokens)), None)


def step_of(metadata: Any, layer_name: str, conv_width: int) -> Step:
    """The first layer makes it anew in every pass, since vLLM may have refilled the metadata."""
    maker, step = getattr(metadata, "gdnkit_step", (layer_name, None))
    if step is None or maker == layer_name:
        step = Step(metadata, conv_width)
        metadata.gdnkit_step = layer_name, step
    return step


def _without_null(blocks: Tensor) -> Tensor:
    """Block 0 belongs to no request. Padding and dummy runs name it, and must not write it."""
    return torch.threshold(blocks, 0, -1)


class _Sequences:
    """Prefills and decodes, each in place in its request's slot."""

    def __init__(self, metadata: Any) -> None:
        bounds, has_prefills = metadata.non_spec_query_start_loc, metadata.num_prefills > 0
        if has_prefills:  # padding would count as new requests, and have its slots cleared
            bounds = bounds[: metadata.num_decodes + metadata.num_prefills + 1]
        count = len(bounds) - 1  # the block table may have more rows
        slots = read_slots = _without_null(metadata.non_spec_state_indices_tensor[:count])
        if has_prefills:
            read_slots = torch.where(metadata.has_initial_state[:count], slots, -1)
        self._operands = {
            "cu_seqlens": bounds,
            "max_seqlen": None if has_prefills else 1,
            "read_slots": read_slots,
            "write_slots": slots,
        }

    def run(self, layer: Layer, cache: Cache, tokens: Tokens, out: Tensor | None) -> Tensor:
        return layer.run(tokens, out, pool=cache.pool, **self._operands)


class _Drafts:
    """A request has a slot for the state after each of its tokens, and one long history.

    The history lies in its first slot: the W - 2 inputs before a step's tokens, and then those. So
    if the step's token t is the last one accepted, the next starts from slot t and from column t.
    """

    def __init__(self, metadata: Any, window: int) -> None:
        blocks, bounds = metadata.spec_state_indices_tensor, metadata.spec_query_start_loc
        last_accepted = (metadata.num_accepted_tokens[:, None] - 1).clamp(min=0).long()
        rows = bounds[:-1, None] + torch.arange(blocks.shape[1], device=blocks.device)
        present = (rows < bounds[1:, None]) & (blocks > 0)
        rows = rows * present

        self._window, self._first_slots = window, blocks[:, 0]
        self._resumed_slots = blocks.gather(1, last_accepted)[:, 0]
        self._resumed_columns = last_accepted + torch.arange(window, device=blocks.device)
        self._draft_rows, self._is_draft = rows[:, 1:], present[:, 1:, None]
        self._operands = {
            "cu_seqlens": bounds,
            "max_seqlen": blocks.shape[1],
            "read_slots": _without_null(self._resumed_slots),
            "snapshot_at": rows.flatten(),
            "snapshot_slots": torch.where(present, blocks, -1).flatten(),
        }

    def run(self, layer: Layer, cache: Cache, tokens: Tokens, out: Tensor | None) -> Tensor:
        histories, first, window = cache.histories, self._first_slots, self._window
        # A plan reads a state and its history from one slot. vLLM has no use for later histories.
        histories[self._resumed_slots, :window] = histories[first[:, None], self._resumed_columns]
        o = layer.run(tokens, out, state_in=cache.pool, snapshots=cache.pool, **self._operands)
        # The first token's snapshot has written the history up to that token.
        drafts = tokens.qkv[self._draft_rows].to(histories.dtype)
        histories[first, window:] = torch.where(self._is_draft, drafts, histories[first, window:])
        return o
