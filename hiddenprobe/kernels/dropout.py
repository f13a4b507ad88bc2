"""Dropout. On a CPU, PyTorch's own spends ten times as long drawing a mask as applying it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

LEVELS = 2**16  # the rate is rounded to a multiple of one over this


def dropout(values: Tensor, rate: float) -> Tensor:
    """Apply dropout in training mode. On a CPU the mask takes 16 random bits an element, from NumPy."""
    if not rate or values.device.type != "cpu" or torch.compiler.is_compiling():
        return functional.dropout(values, rate)
    dropped_levels = min(round(rate * LEVELS), LEVELS - 1)
    # Seeded from PyTorch's generator, so that its seed still decides everything.
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw((values.numel() + 3) // 4)
    draws = torch.from_numpy(bits.view(np.int16))[: values.numel()].view(values.shape).float()
    mask = draws.ge_(dropped_levels - LEVELS // 2).mul_(LEVELS / (LEVELS - dropped_levels))
    return values * mask.to(values.dtype)


class Dropout(nn.Dropout):
    """`nn.Dropout` with the faster mask."""

    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.p) if self.training else values
