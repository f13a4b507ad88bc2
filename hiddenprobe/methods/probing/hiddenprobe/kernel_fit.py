"""Fit the kernel head.

The head is kernel ridge regression towards the negative gradient of the task's loss at the best constant
output, which suits any task. Leaving out each group in turn has a closed form, and that cross-validation
chooses the kernels, the penalty, the outputs' scale, and whether to predict a number by its rank.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.methods.base import Objective, Overflow
from hiddenprobe.methods.probing.hiddenprobe import ranks
from hiddenprobe.methods.probing.hiddenprobe.kernel import KernelReadout
from hiddenprobe.methods.probing.hiddenprobe.ridge import Ridge
from hiddenprobe.tasks.regression import SIGMOID_LOSSES

MAX_CROSS_VALIDATED = 384  # of the examples, to choose the kernels
PENALTIES = (1e-3, 1e-2, 0.03, 0.1, 0.3, 1, 3, 10)
FOLDS = 5

Loss = Callable[[Tensor], Tensor]  # of the examples' raw outputs


class Goal(NamedTuple):
    """What the examples are regressed towards."""

    knots: Tensor  # as in `ranks`
    values: np.ndarray  # each example's scaled label, or its rank
    constant: Tensor  # (outputs,): the best raw output that is the same for all
    residuals: Tensor  # (examples, outputs): the way in which each example pulls at it


class Head(NamedTuple):
    goal: Goal
    penalty: float
    gain: Tensor  # (outputs,)

    def raw_outputs(self, predicted_residuals: Tensor) -> Tensor:
        return ranks.to_labels(self.goal.constant + self.gain * predicted_residuals, self.goal.knots)


def fit_kernel(
    readout: KernelReadout,
    blocks: list[Tensor],
    labels: np.ndarray,
    groups: np.ndarray,
    objective: Objective,
    cross_validates: bool = False,
) -> Tensor | None:
    """Fit the head to examples, given as the blocks of their summaries.

    Returns:
        If it `cross_validates`, each example's raw outputs from a fit without its group. All that such a fit
        chooses is chosen without that group too. Among a few groups the best of many choices would flatter.
    """
    if not all(block.isfinite().all() for block in blocks):
        raise Overflow("the kernel head cannot be fitted")
    order = np.random.default_rng(0).permutation(len(labels))  # so that the first examples are a sample
    blocks, labels, groups = [block[order] for block in blocks], labels[order], groups[order]
    readout.set_examples(blocks, groups)
    chooser, folds = _Chooser(labels, groups, objective), _folds(groups) if cross_validates else []
    choosing_rows = [np.arange(len(labels)), *(np.flatnonzero(~is_in_fold) for is_in_fold in folds)]

    count = min(len(labels), MAX_CROSS_VALIDATED)
    kernels = readout.kernels([block[:count] for block in blocks], count).permute(2, 0, 1).double().cpu()
    goals, mixtures = zip(*(chooser.goal_and_mixture(kernels, rows) for rows in choosing_rows), strict=True)
    grams = _grams(readout, blocks, kernels, torch.stack(mixtures))
    heads = [chooser.head(*choice) for choice in zip(grams, goals, choosing_rows, strict=True)]

    (goal, penalty, gain), readout.mixture = heads[0], mixtures[0].to(readout.mean)
    coefficients = gain * Ridge(grams[0], groups).coefficients(goal.residuals, penalty)
    readout.head.weight.copy_(coefficients.T)
    readout.head.bias.copy_(goal.constant + coefficients.sum(0))
    readout.knots = goal.knots.to(readout.mean)
    if not folds:
        return None
    raw = torch.empty_like(goal.residuals)
    for is_in_fold, gram, head in zip(folds, grams[1:], heads[1:], strict=True):
        (predicted,) = Ridge(gram, groups).held_out(head.goal.residuals, [head.penalty])
        raw[is_in_fold] = head.raw_outputs(predicted[is_in_fold])
    return raw[np.argsort(order)]


def _folds(groups: np.ndarray) -> list[np.ndarray]:
    """Return which examples lie in each fold. A single group has none."""
    numbers = np.unique(groups, return_inverse=True)[1]
    count = min(FOLDS, numbers.max() + 1)
    return [numbers % count == fold for fold in range(count)] if count > 1 else []


def _grams(readout: KernelReadout, blocks: list[Tensor], kernels: Tensor, mixtures: Tensor) -> Tensor:
    """Return each mixture's kernel on all examples, given the single `kernels` on the first ones."""
    if kernels.shape[1] == len(blocks[0]):
        return torch.tensordot(mixtures, kernels, 1)
    chunks = zip(*(block.split(256) for block in blocks), strict=True)
    by_chunk = [readout.kernels(list(chunk)) @ mixtures.T.to(readout.mean) for chunk in chunks]
    return torch.cat(by_chunk).permute(2, 0, 1).cpu()


class _Chooser:
    """Makes a fit's choices from some `rows` of the examples, and from no other's label."""

    def __init__(self, labels: np.ndarray, groups: np.ndarray, objective: Objective) -> None:
        self.labels, self.groups, self.task = labels, groups, objective.task
        self.scaled, self.options = objective.scaled(labels), objective.options._replace(ranking_weight=0.0)

    def goal_and_mixture(self, kernels: Tensor, rows: np.ndarray) -> tuple[Goal, Tensor]:
        """Return the goal, and the kernels' weights, that predict best by the task's own metric."""
        goals, first = self._goals(rows), rows[rows < kernels.shape[1]]
        if not len(first):
            return goals[0], torch.ones(len(kernels)).double() / len(kernels)
        kernels, groups = kernels[:, first][:, :, first], self.groups[first]
        residuals = torch.cat([goal.residuals[first] for goal in goals], 1)
        squares = (Ridge(kernels, groups).held_out(residuals, PENALTIES) - residuals).square()
        errors = [of_goal.mean((2, 3)).amin(0) for of_goal in squares.chunk(len(goals), 3)]
        mixtures = [mixture_weights(of_kernels, len(first)) for of_kernels in errors]

        def score(choice: tuple[Goal, Tensor]) -> tuple[float, float]:
            goal, mixture = choice
            _, predicted = Ridge(torch.tensordot(mixture, kernels, 1), groups).best(
                goal.residuals[first], PENALTIES
            )
            raw = (
                ranks.to_labels(goal.constant + predicted, goal.knots)
                .numpy()
                .reshape(self.scaled[first].shape)
            )
            return self.task.selection_score(self.task.score(self.scaled[first], raw))

        choices = list(zip(goals, mixtures, strict=True))
        return max(choices, key=score) if len(choices) > 1 else choices[0]

    def head(self, gram: Tensor, goal: Goal, rows: np.ndarray) -> Head:
        penalty, predicted = Ridge(gram[rows][:, rows], self.groups[rows]).best(
            goal.residuals[rows], PENALTIES
        )
        return Head(goal, penalty, _best_gain(self._loss(goal.values, rows), goal.constant, predicted))

    def _goals(self, rows: np.ndarray) -> list[Goal]:
        candidates, columns = [(ranks.NO_KNOTS, self.scaled)], self.scaled.reshape(len(self.scaled), -1)
        may_rank = self.task.objective == "squared_error" and self.options.name not in SIGMOID_LOSSES
        knots = ranks.knots_of(columns[rows]) if may_rank else None
        if knots is not None:
            candidates.append((knots, ranks.to_ranks(columns, knots).reshape(self.scaled.shape)))
        return [
            Goal(knots, values, *self._constant_and_residuals(values, rows)) for knots, values in candidates
        ]

    def _constant_and_residuals(self, values: np.ndarray, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        loss, count = self._loss(values, rows), len(values)
        constant = _minimise(lambda bias: loss(bias.expand(len(rows), -1)), self.task.outputs)
        with torch.enable_grad():
            raw = constant.expand(count, -1).clone().requires_grad_()
            return constant, -count * torch.autograd.grad(self._loss(values, np.arange(count))(raw), raw)[0]

    def _loss(self, values: np.ndarray, rows: np.ndarray) -> Loss:
        labels, scaled = torch.tensor(self.labels[rows], dtype=torch.float64), torch.tensor(values[rows])
        return lambda raw: self.task.loss(raw, labels, scaled, self.options)


def mixture_weights(errors: Tensor, count: int) -> Tensor:
    """Return each kernel's weight, which is proportional to error ** (-count / 10).

    That is a Gaussian likelihood, error ** (-count / 2), tempered. The likelihood itself would leave all the
    weight on one kernel, whose lead among a few dozen examples is mostly luck.

    Args:
        errors: Each kernel's cross-validated mean squared error.
        count: The number of examples that they were measured on.
    """
    log_errors = errors.clamp(min=1e-12).log()
    return torch.softmax(-count / 10 * log_errors, 0)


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
