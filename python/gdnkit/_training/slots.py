"""Reading and writing the slots of states and histories, so that gradients pass."""

from typing import Any

import torch
from torch import Tensor


class Slots:
    """Without lists it reads no tensor's values, and so stays within a compiler's graph."""

    def __init__(self, fields: dict[str, Any], sequences: int) -> None:
        self._sequences = sequences
        self._read = self._listed(fields, "read_slots", ("state_in", "history_in"))
        self._write = self._listed(fields, "write_slots", ("state_out", "history_out"))
        in_place = fields.get("state_in") is fields.get("state_out") is not None
        if in_place and (self._read is None) != (self._write is None):
            raise ValueError("read_slots: expected it and write_slots together, or neither")
        if self._write is None:
            return
        if in_place and "cu_seqlens" in fields:  # padding may name any slot
            is_empty = torch.as_tensor(fields["cu_seqlens"]).diff() == 0
            self._write = self._write.masked_fill(is_empty & (self._read == self._write), -1)
        written = self._write[self._write >= 0]
        if len(set(written.tolist())) < len(written):
            raise ValueError("write_slots: found a slot twice, expected each for one sequence")

    def read(self, buffer: Tensor | None) -> Tensor | None:
        """A copy, since the slots may be written before the backward pass reads it."""
        if buffer is None:
            return None
        if self._read is None:
            return buffer[: self._sequences].clone()
        rows = buffer.new_zeros(self._sequences, *buffer.shape[1:])
        return rows.index_put((self._read >= 0,), buffer[self._read[self._read >= 0]])

    def write(self, buffer: Any, rows: Tensor) -> None:
        if isinstance(buffer, tuple):  # the histories of q, k and v
            parts = rows.split_with_sizes([part.shape[1] * part.shape[2] for part in buffer], dim=1)
            for target, part in zip(buffer, parts, strict=True):
                # A new view: one made before its base had a gradient counts as a leaf.
                self.write(target[...], part.reshape(len(part), *target.shape[1:]))
        elif buffer is not None and self._write is None:
            buffer[: self._sequences] = rows
        elif buffer is not None and self._write is not None:
            buffer[self._write[self._write >= 0]] = rows[self._write >= 0].to(buffer.dtype)

    def _listed(self, fields: dict[str, Any], name: str, buffers: tuple[str, str]) -> Tensor | None:
        given = [fields[buffer] for buffer in buffers if buffer in fields]
        counts = [(each[0] if isinstance(each, tuple) else each).shape[0] for each in given]
        if not counts:
            return None
        if name not in fields:
            if min(counts) < self._sequences:
                raise ValueError(
                    f"{buffers[0]}: found {min(counts)} slots, expected at least "
                    f"{self._sequences}, or {name}"
                )
            return None
        slots = torch.as_tensor(fields[name])
        if (
            slots.shape != (self._sequences,)
            or slots.dtype not in (torch.int32, torch.int64)
            or ((slots < -1) | (slots >= min(counts))).any()
        ):
            raise ValueError(
                f"{name}: found {slots.tolist()}, expected {self._sequences} integers, "
                f"each -1 or one of the {min(counts)} slots"
            )
        return slots
