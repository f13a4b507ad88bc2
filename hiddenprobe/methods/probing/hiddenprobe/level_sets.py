"""The size and topology of the regions where a field lies below each of several levels.

The grid's points, edges, squares and cubes that lie wholly in a region are counted. The region's volume,
surface, mean breadth and Euler characteristic, its Minkowski functionals, are sums of those counts.
"""

import math

import torch
from torch import Tensor

# In standard deviations of the field. They crowd around zero, where a signed distance has its surface.
_OFFSETS = [2 ** (step / 2) for step in range(-12, 3)]
LEVELS = (*(-offset for offset in reversed(_OFFSETS)), 0.0, *_OFFSETS)


def minkowski_functionals(fields: Tensor) -> Tensor:
    """Map (B, side, ...) fields to (B, axes + 1, levels), from the Euler characteristic up to the volume."""
    axes, flat = fields.ndim - 1, fields.flatten(1)
    levels = flat.std(1, keepdim=True) * flat.new_tensor(LEVELS)
    first_level = torch.searchsorted(levels, flat.contiguous()).to(torch.uint8).view(fields.shape)
    cells = [(0, first_level)]  # of each orientation: its dimension, and the level at which each cell joins
    for axis in range(1, axes + 1):
        length = fields.shape[axis] - 1
        cells += [
            (dimension + 1, torch.maximum(joins.narrow(axis, 0, length), joins.narrow(axis, 1, length)))
            for dimension, joins in cells
        ]
    counts = torch.zeros(len(fields), axes + 1, len(LEVELS) + 1, dtype=torch.long, device=fields.device)
    for dimension, joins in cells:
        index = joins.flatten(1).long()
        counts[:, dimension].scatter_add_(1, index, index.new_ones(()).expand_as(index))
    coefficients = [
        [(-1) ** (dimension + order) * math.comb(dimension, order) for dimension in range(axes + 1)]
        for order in range(axes + 1)
    ]
    return flat.new_tensor(coefficients) @ counts.cumsum(2)[:, :, :-1].to(flat.dtype)
