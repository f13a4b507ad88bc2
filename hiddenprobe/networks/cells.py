"""The published summary of a map: three statistics of each of 4x4 cells, and seven of the whole.

Written op by op, it makes some thirty passes over every map, forward and back. But all that is
differentiable in it comes from means, mean squares and extremes, and their gradient takes four.
"""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

GRID = 4
LEAST_VARIANCE = 1e-6  # of a cell
TINY = 1e-30  # under a root, so that its gradient stays finite


@lru_cache(maxsize=64)
def _averaging(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """(17, H W): a row that averages each cell, and one for the whole map. Cells of a small map overlap."""
    rows = torch.zeros(GRID, GRID, height, width, dtype=dtype)
    spans = [
        [slice(i * side // GRID, math.ceil((i + 1) * side / GRID)) for i in range(GRID)]
        for side in (height, width)
    ]
    for i, down in enumerate(spans[0]):
        for j, across in enumerate(spans[1]):
            rows[i, j, down, across] = 1
    rows = functional.pad(rows.view(GRID**2, -1), (0, 0, 0, 1), value=1)
    return (rows / rows.sum(1, keepdim=True)).to(device)


def _by_position(maps: Tensor) -> Tensor:
    """(N, channels, H, W) -> (N, H W, channels), which is how channels-last maps already lie."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


class _Sums(torch.autograd.Function):
    """Maps -> (17, channels, N) means, variances, and extremes: the cells' maxima, then the minimum."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> tuple[Tensor, ...]:
        averaging = _averaging(*maps.shape[2:], maps.dtype, maps.device)
        values = _by_position(maps)
        # Squares are taken about each map's mean, or a variance would drown in their rounding.
        centre = values.mean(1, keepdim=True)
        centred = values - centre
        means = averaging @ centred
        variances = (averaging @ centred.square()).addcmul_(means, means, value=-1)
        tops, at_tops = map(_by_position, functional.adaptive_max_pool2d_with_indices(maps, GRID))
        least, at_least = map(_by_position, functional.adaptive_max_pool2d_with_indices(-maps, 1))
        ctx.save_for_backward(averaging, centred, means, torch.cat([at_tops, at_least], 1))
        ctx.size = maps.shape[2:]
        found = means + centre, variances, torch.cat([tops, -least], 1)
        return tuple(each.permute(1, 2, 0).contiguous() for each in found)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        of_means, of_variances, of_extremes = (each.permute(2, 0, 1).contiguous() for each in grads)
        averaging, centred, means, places = ctx.saved_tensors
        spread = averaging.T.expand(len(centred), -1, -1)
        grad = torch.bmm(spread, 2 * of_variances).mul_(centred)
        grad.baddbmm_(spread, torch.addcmul(of_means, of_variances, means, value=-2))
        return grad.scatter_add_(1, places, of_extremes).unflatten(1, ctx.size).permute(0, 3, 1, 2)


def cells(maps: Tensor) -> Tensor:
    """(N, channels, H, W) -> (55, channels, N): the cells' means, deviations and maxima, then the map's
    mean, unbiased deviation, minimum, maximum, log(1 + norm), share above 0 and share within 0.001 of it."""
    count = maps.shape[2] * maps.shape[3]
    with torch.autocast("cuda" if maps.is_cuda else "cpu", enabled=False):
        (means, mean), (variances, variance), (tops, least) = (
            each.split([GRID**2, 1]) for each in _Sums.apply(maps)
        )
    values = _by_position(maps.detach())
    parts = [
        *(means, variances.clamp(min=LEAST_VARIANCE).sqrt(), tops, mean),
        (variance * (count / (count - 1) if count > 1 else 0)).clamp(min=TINY).sqrt(),
        *(least, tops.max(0, keepdim=True).values),
        (count * (variance + mean.square())).clamp(min=TINY).sqrt().log1p(),
        values.clone().gt_(0).mean(1).T[None],
        values.abs().lt_(1e-3).mean(1).T[None],
    ]
    return torch.cat(parts)
