"""Metrics that tasks share. Each is NaN where it is undefined."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hiddenprobe.tasks.task import Scores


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


def as_scores(metrics: Mapping[str, Any]) -> Scores:
    """Return the values as JSON can hold them: plain floats, and None where undefined."""
    return {name: float(value) if math.isfinite(value) else None for name, value in metrics.items()}
