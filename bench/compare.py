"""Results are checked before their times count."""

from torch import Tensor


class Mismatch(Exception):
    """A peer's results are not gdnkit's, so comparing their speeds would mean nothing."""


def distance(found: Tensor, wanted: Tensor) -> float:
    """||found - wanted|| / ||wanted||."""
    # By rows first: one fp32 sum of millions of squares loses digits.
    error, size = (x.norm(dim=-1).double().norm() for x in (found.float() - wanted, wanted))
    return float(error / size)
