"""Which hidden responses a trace keeps."""

from functools import lru_cache
from typing import Literal

import numpy as np

from hiddenprobe.core.settings import Settings


class Capture(Settings):
    """What a readout reads. Readouts with equal captures share one cached dataset."""

    # Hidden layers from 0, or from -1 for the last. None is all of them, and () is outputs alone.
    layers: tuple[int, ...] | None = None
    # Before the activation, after it, or both in that order.
    site: Literal["pre", "post", "both"] = "post"
    # How a channel's positions become a few numbers; see `reductions`.
    reduce: Literal["moments", "cells", "none"] = "moments"
    dtype: Literal["float16", "float32"] = "float16"

    def keeps(self, depth: int, of: int) -> bool:
        return self.layers is None or depth in self.layers or depth - of in self.layers


@lru_cache(maxsize=2**16)
def unit_layers(widths: tuple[int, ...], capture: Capture) -> np.ndarray:
    """The layer of each neuron or channel that `capture` keeps, in the order of a trace."""
    kept = [width * capture.keeps(depth, len(widths)) for depth, width in enumerate(widths)]
    return np.repeat(np.arange(len(widths)), kept)
