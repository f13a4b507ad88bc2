"""Fit the kernel head.

The head is kernel ridge regression towards the negative gradient of the task's loss at the best constant
output, which suits any task. Leaving out each group in turn has a closed form, and that cross-validation
chooses the kernels, the penalty and the outputs' scale.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.methods.base import Objective, Overflow
from hiddenprobe.methods.probing.hiddenprobe.kernel import KernelReadout
from hiddenprobe.networks.architecture_table import grouped

MAX_EXAMPLES = 2048
MAX_CROSS_VALIDATED = 384  # of the examples, to choose the kernels
PENALTIES = (1e-3, 1e-2, 0.03, 0.1, 0.3, 1, 3, 10)

Loss = Callable[[Tensor], Tensor]  # of the examples' raw outputs


class Ridge(NamedTuple):
    error: float  # the mean squared error of `held_out`
    coefficients: Tensor
    held_out: Tensor  # each example's prediction by a fit without its group


def fit_kernel(
    readout: KernelReadout, blocks: list[Tensor], labels: np.ndarray, groups: np.ndarray, objective: Objective
) -> None:
    """Fit the head to examples, given as the blocks of their summaries."""
    if not all(block.isfinite().all() for block in blocks):
        raise Overflow("the kernel head cannot be fitted")
    order = np.random.default_rng(0).permutation(len(labels))  # so that the first examples are a sample
    blocks, labels, groups = [block[order] for block in blocks], labels[order], groups[order]
    readout.set_examples(blocks)
    loss = _loss_of(objective, labels)
    constant, targets = _constant_and_residuals(loss, len(labels), objective.task.outputs)

    count = min(len(labels), MAX_CROSS_VALIDATED)
    kernels = readout.kernels([block[:count] for block in blocks], count).unbind(2)
    errors = [ridge(kernel, targets[:count], groups[:count]).error for kernel in kernels]
    readout.mixture = mixture_weights(errors, count).to(readout.mean)

    chunks = zip(*(block.split(256) for block in blocks), strict=True)
    gram = torch.cat([readout.kernels(list(chunk)) @ readout.mixture for chunk in chunks])
    fitted = ridge(gram, targets, groups)
    gain = _best_gain(loss, constant, fitted.held_out)
    readout.head.weight.copy_((gain * fitted.coefficients).T)
    readout.head.bias.copy_(constant + gain * fitted.coefficients.sum(0))


def mixture_weights(errors: list[float], count: int) -> Tensor:
    """Return each kernel's weight, which is proportional to error ** (-2 sqrt(count)).

    A Gaussian likelihood would give error ** (-count / 2), and leave all the weight on one kernel. With the
    root, a small lead still counts for more as examples grow in number, while near equals are averaged.

    Args:
        errors: Each kernel's cross-validated mean squared error.
        count: The number of examples that they were measured on.
    """
    log_errors = torch.tensor(errors).clamp(min=1e-12).log()
    return torch.softmax(-2 * count**0.5 * log_errors, 0)


def ridge(gram: Tensor, targets: Tensor, groups: np.ndarray) -> Ridge:
    """Return the fit whose penalty cross-validates best. One is added to the kernel, for an intercept."""
    gram = gram.double().cpu()
    eigenvalues, vectors = torch.linalg.eigh((gram + gram.T) / 2 + 1)
    members = list(grouped(range(len(groups)), groups.__getitem__).values())
    sizes = set(map(len, members))
    by_size = [torch.tensor([rows for rows in members if len(rows) == size]) for size in sizes]
    fits = []
    for penalty in PENALTIES:
        scaled = vectors / (eigenvalues.clamp(min=0) + penalty)
        coefficients, residuals = scaled @ (vectors.T @ targets), torch.empty_like(targets)
        for rows in by_size:  # (groups, size)
            residuals[rows] = torch.linalg.solve(scaled[rows] @ vectors[rows].mT, coefficients[rows])
        fits.append(Ridge(float(residuals.square().mean()), coefficients, targets - residuals))
    return min(fits, key=lambda fit: fit.error)


def _loss_of(objective: Objective, labels: np.ndarray) -> Loss:
    values, scaled = torch.tensor(labels, dtype=torch.float64), torch.tensor(objective.scaled(labels))
    options = objective.options._replace(ranking_weight=0.0)
    return lambda raw: objective.task.loss(raw, values, scaled, options)


def _constant_and_residuals(loss: Loss, count: int, outputs: int) -> tuple[Tensor, Tensor]:
    """Return the best (outputs,) constant, and the (count, outputs) way in which each example pulls at it."""
    constant = _minimise(lambda bias: loss(bias.expand(count, -1)), outputs)
    with torch.enable_grad():
        raw = constant.expand(count, -1).clone().requires_grad_()
        return constant, -count * torch.autograd.grad(loss(raw), raw)[0]


def _best_gain(loss: Loss, constant: Tensor, held_out: Tensor) -> Tensor:
    """Return each output's positive factor. A penalty keeps them alike, and finite if classes separate."""
    baseline = loss(constant.expand_as(held_out)).clamp(min=1e-300)

    def penalised(log_gain: Tensor) -> Tensor:
        penalty = 0.05 * log_gain.mean().square() + (log_gain - log_gain.mean()).square().sum()
        raw = constant + log_gain.clamp(max=10).exp() * held_out
        return loss(raw) / baseline + penalty / len(held_out)

    return _minimise(penalised, len(constant)).clamp(max=10).exp()


@torch.enable_grad()
def _minimise(function: Loss, size: int) -> Tensor:
    point = torch.zeros(size, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([point], max_iter=30, tolerance_change=1e-14, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimiser.zero_grad()
        value = function(point)
        value.backward()
        return value.detach()

    optimiser.step(evaluate)
    return point.detach()
