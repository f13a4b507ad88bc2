"""What the default method's readouts are given."""

from dataclasses import dataclass

from torch import Tensor

from hiddenprobe.networks.trace import Trace


@dataclass(frozen=True)
class ExtendedTrace(Trace):
    """A trace, with what else the default method knows of the networks.

    Args:
        picture: The redrawn picture, if it was computed ahead.
        weight_statistics: (B, columns), for a kernel head that reads them.
    """

    picture: Tensor | None = None
    weight_statistics: Tensor | None = None
