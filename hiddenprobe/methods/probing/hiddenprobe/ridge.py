"""Kernel ridge regression, with the closed form for leaving out a group (An, Liu and Venkatesh, 2007)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.networks.architecture_table import grouped


class Ridge:
    """Fits on (..., n, n) Gram matrices, for any targets and penalty. They get 1 added, for an intercept."""

    def __init__(self, gram: Tensor, groups: np.ndarray) -> None:
        gram = gram.double()
        eigenvalues, self.vectors = torch.linalg.eigh((gram + gram.mT) / 2 + 1)
        self.eigenvalues = eigenvalues.clamp(min=0)[..., None, :]
        members = list(grouped(range(len(groups)), groups.__getitem__).values())
        sizes = set(map(len, members))
        self.groups_by_size = [
            torch.tensor([rows for rows in members if len(rows) == size]) for size in sizes
        ]

    def coefficients(self, targets: Tensor, penalty: float) -> Tensor:
        """Return the dual coefficients for (n, outputs) targets."""
        return self.vectors @ (self.vectors.mT @ targets / (self.eigenvalues.mT + penalty))

    def held_out(self, targets: Tensor, penalties: Sequence[float]) -> Tensor:
        """Return (penalties, ..., n, outputs): each example's prediction by a fit without its group.

        A group's residuals are its coefficients, divided by its block of the regularised Gram's inverse.
        """
        coefficients = torch.stack([self.coefficients(targets, penalty) for penalty in penalties])
        inverse_eigenvalues = torch.stack([1 / (self.eigenvalues + penalty) for penalty in penalties])
        residuals = torch.empty_like(coefficients)
        for rows in self.groups_by_size:  # (groups, size)
            vectors = self.vectors[..., rows, :]
            if rows.shape[1] == 1:
                blocks = (vectors[..., 0, :].square() @ inverse_eigenvalues.mT)[..., None]
            else:
                blocks = torch.stack(
                    [vectors * each[..., None, :] @ vectors.mT for each in inverse_eigenvalues]
                )
            residuals[..., rows, :] = torch.linalg.solve(blocks, coefficients[..., rows, :])
        return targets - residuals

    def best(self, targets: Tensor, penalties: Sequence[float]) -> tuple[float, Tensor]:
        """Return the penalty whose `held_out` has the least squared error, and that, for one Gram matrix."""
        predictions = self.held_out(targets, penalties)
        best = int((predictions - targets).square().mean((1, 2)).argmin())
        return penalties[best], predictions[best]
