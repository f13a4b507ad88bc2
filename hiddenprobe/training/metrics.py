"""Scores of predictions. One that is undefined, such as the tau of equal labels, is None."""

import math
import sys

import numpy as np

Scores = dict[str, float | None]
UNDEFINED = -2.0  # the merit of a score that is None: below any tau


def headline(classes: object) -> str:
    """The metric that settings and checkpoints are chosen by."""
    return "accuracy" if classes else "kendall_tau"


def tau_ceiling(labels: np.ndarray) -> float:
    """The highest Kendall's tau-b that predictions without ties can reach on these labels."""
    _, counts = np.unique(labels, return_counts=True)
    pairs = len(labels) * (len(labels) - 1)
    return math.sqrt(1 - int((counts * (counts - 1)).sum()) / pairs) if pairs else math.nan


def roc_auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """The chance that a 1 scores above a 0, with a tie counted as half."""
    ones, zeros = scores[labels == 1], np.sort(scores[labels == 0])
    below = np.searchsorted(zeros, ones, "left") + np.searchsorted(zeros, ones, "right")
    return float(below.mean() / 2 / len(zeros)) if len(ones) and len(zeros) else math.nan


def score(labels: np.ndarray, predictions: np.ndarray) -> Scores:
    """`predictions` are (n,) numbers, or (n, classes) probabilities."""
    if predictions.ndim == 2:
        truth = predictions[np.arange(len(labels)), labels.astype(int)]
        scores = {
            "accuracy": np.mean(predictions.argmax(1) == labels),
            "cross_entropy": -np.log(np.maximum(truth, 1e-30)).mean(),
        }
    else:
        from scipy.stats import kendalltau

        errors = predictions - labels
        scores = {
            "kendall_tau": kendalltau(labels, predictions).statistic if len(labels) > 1 else math.nan,
            "tau_ceiling": tau_ceiling(labels),
            "mse": np.mean(errors**2),
            "mae": np.mean(np.abs(errors)),
        }
    # Two classes, or a number that is only ever 0 or 1.
    if predictions.shape[1:] in ((), (2,)) and np.isin(labels, (0, 1)).all():
        scores["roc_auc"] = roc_auc(labels, predictions[:, 1] if predictions.ndim == 2 else predictions)
    return {name: float(value) if math.isfinite(value) else None for name, value in scores.items()}


def merit(scores: Scores) -> tuple[float, float]:
    """Higher is better: the headline metric, with ties broken by the error."""
    first = scores.get("accuracy", scores.get("kendall_tau"))
    error = scores.get("cross_entropy", scores.get("mse"))
    return UNDEFINED if first is None else first, -sys.float_info.max if error is None else -error
