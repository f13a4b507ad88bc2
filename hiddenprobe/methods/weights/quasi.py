"""What the Quasi variants share: a small learned change of weights, computed from their statistics."""

import math

import torch
from torch import Tensor, nn


def seven_statistics(values: Tensor) -> Tensor:
    """Map (..., n) to StatNN's (..., 7) statistics. These take gradients, and suit a CUDA graph."""
    ordered, last = values.sort(-1).values, values.shape[-1] - 1
    quartiles = [
        ordered[..., math.floor(rank)].lerp(ordered[..., math.ceil(rank)], rank % 1)
        for rank in (last * quarter / 4 for quarter in range(5))
    ]
    return torch.stack([values.mean(-1), values.var(-1, correction=int(last > 0)), *quartiles], -1)


def xavier(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
