"""The types in which readers hand over tensors, and the limit on their total size."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hiddenprobe.core.errors import Corrupt, WrongTensors
from hiddenprobe.io.archives import check_size


class LazyTensor(NamedTuple):
    """A tensor that has been found. It is read only if it is wanted."""

    axes: int
    read: Callable[[], np.ndarray]


class ByteBudget:
    """A limit on the bytes of all the tensors that are read from one checkpoint."""

    def __init__(self, limit: int) -> None:
        self.limit, self.spent = limit, 0

    def spend(self, shape: Sequence[int], dtype: np.dtype) -> None:
        """Count a tensor as the float32 numbers that it will be stored as, before it is made."""
        if any(side >= 2**63 for side in shape):
            raise Corrupt("a tensor has a shape that no array can have")
        self.spent += math.prod(shape) * (8 if dtype.kind == "c" else 4)
        check_size(self.spent, self.limit)


def in_held_type(values: np.ndarray) -> np.ndarray:
    """Return a copy, with real numbers as float32 and complex ones as complex64. Other types are kept."""
    if values.dtype.kind not in "fciub":
        raise WrongTensors(f"it holds {values.dtype.name}, not numbers")
    dtype = {"f": "float32", "c": "complex64"}.get(values.dtype.kind, values.dtype.name)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array(values, dtype)


def from_bfloat16(bits: np.ndarray) -> np.ndarray:
    """Return bfloat16 numbers, which are given as uint16, as float32."""
    widened = bits.astype(np.uint32)
    widened <<= 16
    return widened.view(np.float32)
