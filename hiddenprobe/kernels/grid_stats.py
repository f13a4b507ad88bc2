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

GRID, CELLS = 4, 16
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
    rows = functional.pad(rows.view(CELLS, -1), (0, 0, 0, 1), value=1)
    return (rows / rows.sum(1, keepdim=True)).to(device)


def _by_position(maps: Tensor) -> Tensor:
    """(N, channels, H, W) -> (N, H W, channels), which is how channels-last maps already lie."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


class _Cells(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> Tensor:
        averaging = _averaging(*maps.shape[2:], maps.dtype, maps.device)
        values = _by_position(maps)
        # Squares are taken about each map's mean, or a variance would drown in their rounding.
        centre = values.mean(1, keepdim=True)
        centred, spare = values - centre, torch.empty_like(values)
        means = averaging @ centred
        variances = (averaging @ torch.square(centred, out=spare)).addcmul_(means, means, value=-1)
        tops, at_tops = map(_by_position, functional.adaptive_max_pool2d_with_indices(maps, GRID))
        least, at_least = map(_by_position, functional.adaptive_max_pool2d_with_indices(-maps, 1))
        top, in_cell = tops.max(1, keepdim=True)
        positive = spare.copy_(values).gt_(0).mean(1, keepdim=True)
        small = torch.abs(values, out=spare).lt_(1e-3).mean(1, keepdim=True)

        count, mean, variance = values.shape[1], means[:, CELLS:] + centre, variances[:, CELLS:]
        deviations = variances[:, :CELLS].clamp(min=LEAST_VARIANCE).sqrt_()
        deviation = (variance * _unbiased(count)).clamp_(min=TINY).sqrt_()
        norm = torch.addcmul(variance, mean, mean).mul_(count).clamp_(min=TINY).sqrt_()
        places = torch.cat([at_tops, at_least, at_tops.gather(1, in_cell)], 1)
        ctx.save_for_backward(averaging, centred, means, places, mean, deviations, deviation, norm)
        ctx.size = maps.shape[2:]
        whole = [mean, deviation, -least, top, norm.log1p(), positive, small]
        return torch.cat([means[:, :CELLS] + centre, deviations, tops, *whole], 1).permute(1, 2, 0)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        averaging, centred, means, places, mean, deviations, deviation, norm = ctx.saved_tensors
        parts = grad.permute(2, 0, 1).contiguous().split([CELLS, CELLS, CELLS, 1, 1, 2, 1, 2], 1)
        of_means, of_deviations, of_tops, of_mean, of_deviation, of_extremes, of_norm, _ = parts

        def through_root(of_root: Tensor, root: Tensor, least: float) -> Tensor:
            """Twice the gradient of what is under the root, and none where that was raised to `least`."""
            return (
                root.clone().gt_(least**0.5 * (1 + 4 * torch.finfo(root.dtype).eps)).mul_(of_root).div_(root)
            )

        count = centred.shape[1]
        of_square = through_root(count * of_norm / (1 + norm), norm, TINY)
        of_variance = through_root(_unbiased(count) * of_deviation, deviation, TINY).add_(of_square)
        of_variances = torch.cat([through_root(of_deviations, deviations, LEAST_VARIANCE), of_variance], 1)
        of_means = torch.cat([of_means, torch.addcmul(of_mean, of_square, mean)], 1)

        spread = averaging.T.expand(len(centred), -1, -1)
        grad = torch.bmm(spread, of_variances).mul_(centred)
        grad.baddbmm_(spread, of_means.addcmul_(of_variances, means, value=-1))
        grad.scatter_add_(1, places, torch.cat([of_tops, of_extremes], 1))
        return grad.unflatten(1, ctx.size).permute(0, 3, 1, 2)


def _unbiased(count: int) -> float:
    return count / (count - 1) if count > 1 else 0


def cells(maps: Tensor) -> Tensor:
    """(N, channels, H, W) -> (55, channels, N): the cells' means, deviations and maxima, then the map's
    mean, unbiased deviation, minimum, maximum, log(1 + norm), share above 0 and share within 0.001 of it."""
    with torch.autocast("cuda" if maps.is_cuda else "cpu", enabled=False):
        return _Cells.apply(maps).contiguous()
