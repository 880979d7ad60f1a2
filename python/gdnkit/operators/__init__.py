"""Importing this registers `torch.ops.gdnkit`, which a program saved by torch.export needs."""

from gdnkit.operators import _dropin, _plan, _recurrence  # noqa: F401
