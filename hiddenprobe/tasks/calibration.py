"""Uncertainty that is measured on the validation split: intervals for numbers, temperatures for classes."""

import math
from typing import Self

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from hiddenprobe.core.settings import Settings
from hiddenprobe.tasks import metrics
from hiddenprobe.tasks.task import Scores, Task

COVERAGE = 0.9
MIN_GROUPS = 9  # with fewer, no finite interval has that coverage
MAX_TEMPERATURE = 20.0  # and its inverse is the least


class Calibration(Settings):
    """An entry for each target. Numbers have `half_widths`, and classes `temperatures`."""

    groups: tuple[NonNegativeInt, ...]  # of the validation split that have the label
    half_widths: tuple[NonNegativeFloat | None, ...] = ()  # None where the groups are too few
    temperatures: tuple[PositiveFloat, ...] = ()  # that divide the raw outputs; 1 where they are too few

    @classmethod
    def of(
        cls, task: Task, labels: np.ndarray, predictions: np.ndarray, raw: np.ndarray, groups: np.ndarray
    ) -> Self:
        """Calibrate on held-out `predictions` and the `raw` outputs behind them, given each row's group."""
        counts, half_widths, temperatures = [], [], []
        for index, target in enumerate(task.by_target(labels, predictions)):
            _, group_of, sizes = np.unique(groups[target.rows], return_inverse=True, return_counts=True)
            counts.append(len(sizes))
            weights, is_enough = 1 / sizes[group_of], len(sizes) >= MIN_GROUPS
            if task.categorical:
                # Not from probabilities, which saturate. One of several targets has the logits 0 and z.
                logits = np.pad(raw[:, index, None], [(0, 0), (1, 0)]) if task.target_names else raw
                temperatures.append(
                    _temperature(target.labels, logits[target.rows], weights) if is_enough else 1
                )
            else:
                errors = np.abs(target.predictions - target.labels)
                half_widths.append(_conformal_quantile(errors, group_of) if is_enough else None)
        return cls(groups=tuple(counts), half_widths=tuple(half_widths), temperatures=tuple(temperatures))

    def check_fits(self, task: Task) -> None:
        count = math.prod(task.label_shape)
        sizes = len(self.groups), len(self.half_widths), len(self.temperatures)
        if sizes != ((count, 0, count) if task.categorical else (count, count, 0)):
            raise ValueError("its calibration is for other targets")

    def interval(self, predictions: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the lower and upper ends, which are NaN for a target without any. None if all are."""
        half_widths = np.array(self.half_widths, float)
        if np.isnan(half_widths).all():
            return None
        # Rounded outwards, so that a label at the very end stays inside in float32.
        low, high = ((predictions + sign * half_widths).astype(predictions.dtype) for sign in (-1, 1))
        return np.nextafter(low, -np.inf), np.nextafter(high, np.inf)

    def shortfall(self, task: Task) -> str | None:
        """Return a sentence that says what could not be calibrated, if anything."""
        names = task.target_names or ("",)
        lacking = {name: count for name, count in zip(names, self.groups, strict=True) if count < MIN_GROUPS}
        if not lacking:
            return None
        subject = (
            "Probabilities are not calibrated" if task.categorical else "There is no prediction interval"
        )
        targets = f" for {', '.join(lacking)}" if task.target_names else ""
        return (
            f"{subject}{targets}: that takes {MIN_GROUPS} labelled validation groups, "
            f"and {max(lacking.values())} are too few."
        )


def _conformal_quantile(errors: np.ndarray, group_of: np.ndarray) -> float:
    """Return the error that a network of a new group stays within, with probability COVERAGE.

    Each group weighs 1. Conformal prediction takes the quantile COVERAGE (n + 1) / n of n independent errors,
    and here n is what they are worth: from the number of groups, if a group's errors are all alike, up to
    the number of networks. With one network in each group, it is ordinary split conformal prediction.
    """
    from scipy.stats import rankdata

    sizes, ranks, order = np.bincount(group_of), rankdata(errors), np.argsort(errors)
    weights, count = 1 / sizes[group_of], len(sizes)
    means = np.bincount(group_of, ranks) / sizes
    variance = np.average(np.square(ranks - means.mean()), weights=weights)
    most = count**2 / np.square(weights).sum()
    worth = np.clip(count * variance / max(means.var(ddof=1), 1e-12), count, most)
    needed = COVERAGE * count * (worth + 1) / worth * (1 - 1e-9)
    return float(errors[order][np.searchsorted(np.cumsum(weights[order]), needed)])


def _temperature(labels: np.ndarray, logits: np.ndarray, weights: np.ndarray) -> float:
    """Return the divisor of the logits that gives the least cross-entropy.

    One made-up error is added, as in Platt scaling. A flawless split would otherwise ask for certainty.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    logits, doubt = logits.astype(float), 1 / (weights.sum() + 2)
    is_true = labels[:, None] == np.arange(logits.shape[1])
    targets = np.where(is_true, 1 - doubt, doubt / (logits.shape[1] - 1)) * weights[:, None]

    def cross_entropy(log_temperature: float) -> float:
        return -(targets * log_softmax(logits / math.exp(log_temperature), 1)).sum()

    limit = math.log(MAX_TEMPERATURE)
    return math.exp(minimize_scalar(cross_entropy, bounds=(-limit, limit), method="bounded").x)


def coverage(task: Task, labels: np.ndarray, low: np.ndarray, high: np.ndarray) -> Scores:
    """Return the fraction of labels that lie within their interval, for each target that has one."""
    is_inside = np.where(np.isnan(low), np.nan, (low <= labels) & (labels <= high))
    return metrics.combine_targets(
        {
            target.name: metrics.as_scores({"coverage": target.predictions.mean()})
            for target in task.by_target(labels, is_inside)
            if len(target.rows)
        }
    )
