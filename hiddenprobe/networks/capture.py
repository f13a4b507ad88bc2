"""Which hidden responses a trace keeps."""

from functools import lru_cache
from typing import Literal

import numpy as np
from pydantic import Field

from hiddenprobe.core.settings import Settings


class Capture(Settings):
    """Which hidden responses a readout reads. Readouts with equal captures share one cached dataset."""

    layers: tuple[int, ...] | None = Field(
        None, description="Hidden layers to keep, from 0, or -1 for the last. Null is all, and [] none."
    )
    site: Literal["pre", "post", "both"] = Field(
        "post", description="Keep responses before the activation, after it, or both in that order."
    )
    reduce: Literal["moments", "cells", "none"] = Field(
        "moments",
        description="What is kept of a channel's positions: mean and standard deviation (`moments`), "
        "statistics of a CNN's 4x4 grid (`cells`), or every token of a transformer (`none`).",
    )
    dtype: Literal["float16", "float32"] = Field(
        "float16", description="The type in which hidden responses are cached."
    )
    predictions: bool = Field(
        False,
        exclude_if=lambda is_set: not is_set,
        description="Whether outputs are a network's own predictions, which can be scored. No base is then "
        "subtracted, and a causal language model gives each probe's log-likelihood and its number of tokens.",
    )

    def keeps(self, depth: int, layer_count: int) -> bool:
        """Return whether the layer at `depth`, in a network of `layer_count` hidden layers, is kept."""
        return self.layers is None or depth in self.layers or depth - layer_count in self.layers


@lru_cache(maxsize=2**16)
def unit_layers(widths: tuple[int, ...], capture: Capture) -> np.ndarray:
    """Return the layer of each neuron or channel that `capture` keeps, in the order of a trace."""
    kept = [width if capture.keeps(depth, len(widths)) else 0 for depth, width in enumerate(widths)]
    return np.repeat(np.arange(len(widths)), kept)
