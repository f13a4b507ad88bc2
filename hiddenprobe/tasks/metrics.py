"""Metrics that tasks share. Each is NaN where it is undefined."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hiddenprobe.tasks.task import Scores

MAX_PAIRWISE = 2000  # rows. Up to here, all pairs at once are quicker than a sort for each draw.


def tau_ceiling(labels: np.ndarray) -> float:
    """Return the highest Kendall's tau-b that predictions without ties can reach on these labels."""
    _, counts = np.unique(labels, return_counts=True)
    pairs = len(labels) * (len(labels) - 1)
    return math.sqrt(1 - int((counts * (counts - 1)).sum()) / pairs) if pairs else math.nan


def roc_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """Return the chance that a 1 scores above a 0, with a tie counted as half."""
    ones, zeros = scores[labels == 1], np.sort(scores[labels == 0])
    below = np.searchsorted(zeros, ones, "left") + np.searchsorted(zeros, ones, "right")
    return float(below.mean() / 2 / len(zeros)) if len(ones) and len(zeros) else math.nan


def kendall_tau(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Return Kendall's tau-b: how well the predictions rank the labels, from -1 to 1."""
    from scipy.stats import kendalltau

    return kendalltau(labels, predictions).statistic if len(labels) > 1 else math.nan


def resampled_tau(labels: np.ndarray, predictions: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return Kendall's tau-b for each row of (draws, n) `counts`, which say how often each row is taken."""
    if len(labels) > MAX_PAIRWISE:
        return np.array([kendall_tau(labels.repeat(draw), predictions.repeat(draw)) for draw in counts])
    first, second = (np.sign(values[:, None] - values).astype(float) for values in (labels, predictions))
    agreement, unequal_labels, unequal_predictions = (
        (counts @ pairs * counts).sum(1) for pairs in (first * second, np.abs(first), np.abs(second))
    )
    return agreement / np.sqrt(unequal_labels * unequal_predictions)


def spearman(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Return the correlation of the ranks, where ties share their mean rank."""
    from scipy.stats import rankdata

    first, second = (rankdata(values) - (len(values) + 1) / 2 for values in (labels, predictions))
    norms = np.linalg.norm(first) * np.linalg.norm(second)
    return float(first @ second / norms) if norms else math.nan


def r2(labels: np.ndarray, predictions: np.ndarray) -> float:
    """Return the fraction of the labels' variance that the predictions explain. It can be negative."""
    return float(1 - np.mean((predictions - labels) ** 2) / labels.var()) if np.ptp(labels) else math.nan


def combine_targets(by_target: Mapping[str | None, Scores]) -> Scores:
    """Return each metric's mean over the targets that define it, and their own as "metric/target"."""
    if None in by_target:
        return by_target[None]
    combined: Scores = {}
    for metric in dict.fromkeys(metric for scores in by_target.values() for metric in scores):
        if all(metric in scores for scores in by_target.values()):
            values = [value for scores in by_target.values() if (value := scores[metric]) is not None]
            combined[metric] = float(np.mean(values)) if values else None
    for target, scores in by_target.items():
        combined |= {f"{metric}/{target}": value for metric, value in scores.items()}
    return combined


def as_scores(metrics: Mapping[str, Any]) -> Scores:
    """Return the values as JSON can hold them: plain floats, and None where undefined."""
    return {name: float(value) if math.isfinite(value) else None for name, value in metrics.items()}
