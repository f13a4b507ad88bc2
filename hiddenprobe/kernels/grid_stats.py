"""The published summary of a feature map: three statistics of each of 4x4 cells, and seven of the whole.

Written op by op, it makes some thirty passes over every map, forward and back. But all that is
differentiable in it comes from means, mean squares and extremes, whose gradient takes four passes.
"""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

GRID, CELLS = 4, 16
STATISTICS, FRACTIONS = 55, 2  # of one map; the last few are fractions of its pixels
MIN_CELL_VARIANCE = 1e-6
TINY = 1e-30  # under a root, so that its gradient stays finite


@lru_cache(maxsize=64)
def _averaging_matrix(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return (17, H * W) rows that average each cell, then the map. Cells of a small map overlap."""
    rows = torch.zeros(GRID, GRID, height, width, dtype=dtype)
    spans = [
        [slice(i * side // GRID, math.ceil((i + 1) * side / GRID)) for i in range(GRID)]
        for side in (height, width)
    ]
    for i, row_span in enumerate(spans[0]):
        for j, column_span in enumerate(spans[1]):
            rows[i, j, row_span, column_span] = 1
    rows = functional.pad(rows.view(CELLS, -1), (0, 0, 0, 1), value=1)
    return (rows / rows.sum(1, keepdim=True)).to(device)


def _by_position(maps: Tensor) -> Tensor:
    """Reshape (N, channels, H, W) to (N, H * W, channels), which is free for channels-last maps."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


class _GridStatistics(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> Tensor:
        averaging = _averaging_matrix(*maps.shape[2:], maps.dtype, maps.device)
        values = _by_position(maps)
        # Squares are taken about each map's mean, or a variance would drown in their rounding.
        centre = values.mean(1, keepdim=True)
        centred, scratch = values - centre, torch.empty_like(values)
        means = averaging @ centred
        variances = (averaging @ torch.square(centred, out=scratch)).addcmul_(means, means, value=-1)
        maxima, max_indices = map(_by_position, functional.adaptive_max_pool2d_with_indices(maps, GRID))
        negated_minimum, min_index = map(_by_position, functional.adaptive_max_pool2d_with_indices(-maps, 1))
        maximum, max_cell = maxima.max(1, keepdim=True)
        positive_fraction = scratch.copy_(values).gt_(0).mean(1, keepdim=True)
        near_zero_fraction = torch.abs(values, out=scratch).lt_(1e-3).mean(1, keepdim=True)

        count, mean, variance = values.shape[1], means[:, CELLS:] + centre, variances[:, CELLS:]
        cell_stds = variances[:, :CELLS].clamp(min=MIN_CELL_VARIANCE).sqrt_()
        std = (variance * _bessel_correction(count)).clamp_(min=TINY).sqrt_()
        norm = torch.addcmul(variance, mean, mean).mul_(count).clamp_(min=TINY).sqrt_()
        indices = torch.cat([max_indices, min_index, max_indices.gather(1, max_cell)], 1)
        ctx.save_for_backward(averaging, centred, means, indices, mean, cell_stds, std, norm)
        ctx.size = maps.shape[2:]
        fractions = [positive_fraction, near_zero_fraction]
        map_statistics = [mean, std, -negated_minimum, maximum, norm.log1p(), *fractions]
        return torch.cat([means[:, :CELLS] + centre, cell_stds, maxima, *map_statistics], 1).permute(1, 2, 0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        averaging, centred, means, indices, mean, cell_stds, std, norm = ctx.saved_tensors
        parts = grad.permute(2, 0, 1).contiguous().split([CELLS, CELLS, CELLS, 1, 1, 2, 1, 2], 1)
        grad_means, grad_cell_stds, grad_maxima, grad_mean, grad_std, grad_extremes, grad_norm, _ = parts

        def through_root(grad_root: Tensor, root: Tensor, floor: float) -> Tensor:
            """Return twice the gradient of what is under the root, or 0 where that was clamped to `floor`."""
            threshold = floor**0.5 * (1 + 4 * torch.finfo(root.dtype).eps)
            return root.clone().gt_(threshold).mul_(grad_root).div_(root)

        count = centred.shape[1]
        grad_square = through_root(count * grad_norm / (1 + norm), norm, TINY)
        grad_variance = through_root(_bessel_correction(count) * grad_std, std, TINY).add_(grad_square)
        grad_cell_variances = through_root(grad_cell_stds, cell_stds, MIN_CELL_VARIANCE)
        grad_variances = torch.cat([grad_cell_variances, grad_variance], 1)
        grad_means = torch.cat([grad_means, torch.addcmul(grad_mean, grad_square, mean)], 1)

        unpooling = averaging.T.expand(len(centred), -1, -1)
        grad = torch.bmm(unpooling, grad_variances).mul_(centred)
        grad.baddbmm_(unpooling, grad_means.addcmul_(grad_variances, means, value=-1))
        grad.scatter_add_(1, indices, torch.cat([grad_maxima, grad_extremes], 1))
        return grad.unflatten(1, ctx.size).permute(0, 3, 1, 2)


def _bessel_correction(count: int) -> float:
    return count / (count - 1) if count > 1 else 0


def grid_statistics(maps: Tensor) -> Tensor:
    """Summarise (N, channels, H, W) maps as (55, channels, N).

    First come the 16 cells' means, standard deviations and maxima. Then come the map's mean, unbiased
    standard deviation, minimum, maximum, log(1 + norm), fraction above 0 and fraction within 0.001 of 0.
    """
    with torch.autocast("cuda" if maps.is_cuda else "cpu", enabled=False):
        return _GridStatistics.apply(maps).contiguous()
