"""Where a network's tensors lie in its flat, possibly padded, weight vector."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hiddenprobe.networks.architecture import Architecture, Shape

if TYPE_CHECKING:
    from torch import Tensor

Flat = TypeVar("Flat", np.ndarray, "Tensor")


@dataclass(frozen=True, eq=False)
class Layout:
    """The padded shape, or slot, of each of an architecture's tensors.

    A tensor takes its slot's first channels and the centre of its kernel, with zeros around. Layouts are
    shared (see `registry.layout_of`), so they compare and hash by identity.
    """

    architecture: Architecture
    slots: tuple[Shape, ...]

    @staticmethod
    @lru_cache(maxsize=2**16)
    def unpadded(architecture: Architecture) -> Layout:
        return Layout(architecture, tuple(architecture.tensors().values()))

    @cached_property
    def starts(self) -> tuple[int, ...]:
        """Where each slot begins, and then where the last one ends."""
        return tuple(accumulate((math.prod(slot) for slot in self.slots), initial=0))

    @cached_property
    def windows(self) -> tuple[Any, ...]:
        """The index of the unpadded tensor in each slot, or None where it fills the slot."""
        return tuple(map(_window, self.architecture.tensors().values(), self.slots))

    def views(self, weights: Flat) -> list[Flat]:
        """Return the unpadded tensors within (..., size) `weights`, without a copy."""
        batch_shape = weights.shape[:-1]
        spans = zip(self.starts, self.starts[1:], self.slots, self.windows, strict=False)
        parts = [
            (weights[..., start:end].reshape(tuple(batch_shape) + slot), window)
            for start, end, slot, window in spans
        ]
        return [part if window is None else part[window] for part, window in parts]

    def pad(self, weights: np.ndarray) -> np.ndarray:
        """Spread a network's unpadded flat `weights` over the slots."""
        if len(weights) == self.starts[-1]:
            return weights
        padded = np.zeros(self.starts[-1], weights.dtype)
        start = 0
        for view in self.views(padded):
            view[...] = weights[start : start + view.size].reshape(view.shape)
            start += view.size
        return padded


def _window(shape: Shape, slot: Shape) -> Any:
    if shape == slot:
        return None
    margins = [0 if axis < 2 else (slot[axis] - side) // 2 for axis, side in enumerate(shape)]
    return ..., *(slice(margin, margin + side) for margin, side in zip(margins, shape, strict=True))
