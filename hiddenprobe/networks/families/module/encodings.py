"""Tensors that float32 cannot hold, as several finite float32 numbers for each entry, on a last axis.

- "complex": the real part and the imaginary part.
- "integer": digits in base 2**24, the lowest first. Smaller integers are exact as they are.
- "infinite": the value, or 0 for an infinity; and the sign of that infinity, or else 0.
"""

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.networks.families.module.architecture import Encoding

DIGIT_BITS = 24
DTYPES = {"complex": torch.complex64, "integer": torch.int64, "infinite": torch.float32}


def needed_encoding(array: np.ndarray, dtype: torch.dtype, may_be_infinite: bool) -> Encoding | None:
    """Return how to store a checkpoint's `array`, for a model whose tensor has `dtype`."""
    if dtype.is_complex:
        return "complex"
    if array.dtype.kind in "iu" and not dtype.is_floating_point:
        return "integer" if max(-int(array.min()), int(array.max())) > 2**DIGIT_BITS else None
    return "infinite" if may_be_infinite and np.isinf(array).any() else None


def encode(array: np.ndarray, encoding: Encoding | None) -> np.ndarray:
    if encoding == "complex":
        planes = [array.real, array.imag]
    elif encoding == "integer":
        upper, low = np.divmod(array.astype(np.int64), 2**DIGIT_BITS)
        high, middle = np.divmod(upper, 2**DIGIT_BITS)
        planes = [low, middle, high]
    elif encoding == "infinite":
        planes = [np.where(np.isinf(array), 0, array), np.where(np.isinf(array), np.sign(array), 0)]
    else:
        return array
    return np.stack(planes, -1).astype(np.float32)


def decode(stored: Tensor, encoding: Encoding | None, dtype: torch.dtype) -> Tensor:
    """Return the tensor as the model holds it, in `dtype`."""
    if encoding == "complex":
        stored = torch.complex(*stored.unbind(-1))
    elif encoding == "integer":
        low, middle, high = stored.long().unbind(-1)
        stored = low + middle * 2**DIGIT_BITS + high * 2 ** (2 * DIGIT_BITS)
    elif encoding == "infinite":
        values, signs = stored.unbind(-1)
        stored = values.where(signs == 0, signs * torch.inf)
    return stored.to(dtype)
