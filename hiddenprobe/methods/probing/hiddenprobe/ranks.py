"""Labels as ranks, and back. A few failed runs then do not outweigh the differences among the others.

The map is piecewise linear through `knots`, (2, targets, KNOTS): scaled labels, and their standardised ranks.
Both rise strictly, so that it makes no ties. Empty knots stand for no map.
"""

import numpy as np
import torch
from torch import Tensor

KNOTS = 64
NO_KNOTS = torch.empty(0, device="cpu")


def knots_of(labels: np.ndarray) -> Tensor | None:
    """Return the knots for (n, targets) labels, some NaN. None if a target has too few values to rank."""
    by_target = []
    for column in labels.T:
        values, counts = np.unique(column[~np.isnan(column)].astype(np.float32), return_counts=True)
        if len(values) < 3:
            return None
        ranks = ((np.cumsum(counts) - counts / 2) / counts.sum() - 0.5) * 12**0.5
        positions = np.linspace(0, len(values) - 1, KNOTS)
        by_target.append([np.interp(positions, range(len(values)), points) for points in (values, ranks)])
    return torch.tensor(np.array(by_target)).transpose(0, 1)


def to_ranks(labels: np.ndarray, knots: Tensor) -> np.ndarray:
    return np.stack([np.interp(*of_target) for of_target in zip(labels.T, *knots.numpy(), strict=True)], 1)


def to_labels(ranks: Tensor, knots: Tensor) -> Tensor:
    """Map (B, targets) ranks back. Beyond the knots the line goes on at its median slope."""
    if not knots.numel():
        return ranks
    labels, knot_ranks = knots.to(ranks)
    slopes, wanted = labels.diff() / knot_ranks.diff(), ranks.T.contiguous()
    inside = wanted.clamp(knot_ranks[:, :1], knot_ranks[:, -1:])
    below = (torch.searchsorted(knot_ranks.contiguous(), inside) - 1).clamp(0, slopes.shape[1] - 1)
    values = labels.gather(1, below) + slopes.gather(1, below) * (inside - knot_ranks.gather(1, below))
    return (values + slopes.quantile(0.5, 1, keepdim=True) * (wanted - inside)).T
