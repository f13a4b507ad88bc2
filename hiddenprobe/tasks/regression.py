"""The target is a number, such as a network's test accuracy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np

from hiddenprobe.core.errors import InputError
from hiddenprobe.tasks import metrics
from hiddenprobe.tasks.labels import LabelColumn
from hiddenprobe.tasks.task import LabelScaling, LossOptions, Scores, Task

if TYPE_CHECKING:
    from torch import Tensor


MAX_LABEL = 1e100  # squared errors must fit in float64
SIGMOID_LOSSES = ("bce", "sigmoid-mse")
SIGMOID_MARGIN = 0.1  # left at each end of [0, 1], when labels have to be brought within it
RANGE_MARGIN = 0.002


class Regression(Task):
    """Numbers, scored by how well the predictions rank them."""

    name = "regression"
    metric = "kendall_tau"
    metric_title = "Kendall's tau"
    error_metric = "mse"
    objective = "squared_error"

    @classmethod
    def parse_labels(cls, column: LabelColumn) -> tuple[Self, dict[int, float]]:
        labels = column.numbers()
        for row, label in labels.items():
            if abs(label) > MAX_LABEL:
                raise InputError(
                    f"{column.at(row)}: the label is beyond {MAX_LABEL:g}. Rescale it, or take its logarithm."
                )
        return cls(), labels

    def label_scaling(self, labels: np.ndarray, options: LossOptions) -> LabelScaling:
        lowest, highest, needs_float64 = labels.min(), labels.max(), _needs_float64(labels)
        if options.name in SIGMOID_LOSSES and (needs_float64 or lowest < 0 or highest > 1):
            return within_sigmoid(labels)
        if needs_float64:
            return LabelScaling(labels.mean(), labels.std() or 1, needs_float64=True)
        if options.name == "standardised-mse":
            return LabelScaling(labels.mean(), labels.std() + 1e-8)
        return LabelScaling()

    def loss(self, raw: Tensor, labels: Tensor, scaled: Tensor, options: LossOptions) -> Tensor:
        from torch.nn import functional

        outputs, targets = raw[:, 0], scaled.to(raw.dtype)
        if options.name == "bce":
            loss = functional.binary_cross_entropy_with_logits(outputs, targets)
        else:
            loss = functional.mse_loss(
                outputs.sigmoid() if options.name == "sigmoid-mse" else outputs, targets
            )
        if options.ranking_weight:
            ranked = labels if labels.dtype == raw.dtype else targets
            loss = loss + options.ranking_weight * ranking_loss(outputs, ranked)
        return loss

    def decode(self, raw: Tensor, mean: Tensor, scale: Tensor, options: LossOptions) -> Tensor:
        scaled = raw.sigmoid() if options.name in SIGMOID_LOSSES else raw
        return scaled[:, 0].to(mean.dtype) * scale + mean

    def score(self, labels: np.ndarray, predictions: np.ndarray) -> Scores:
        errors = predictions - labels
        scores = {
            "kendall_tau": metrics.kendall_tau(labels, predictions),
            "tau_ceiling": metrics.tau_ceiling(labels),
            "mse": np.mean(errors**2),
            "mae": np.mean(np.abs(errors)),
            "spearman": metrics.spearman(labels, predictions),
            "r2": metrics.r2(labels, predictions),
        }
        if np.isin(labels, (0, 1)).all():
            scores["roc_auc"] = metrics.roc_auc(labels, predictions)
        return metrics.as_scores(scores)

    def resampled_metric(
        self, labels: np.ndarray, predicted_labels: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        return metrics.resampled_tau(labels, predicted_labels, counts)


def within_sigmoid(labels: np.ndarray) -> LabelScaling:
    """Return the scaling that spreads the labels over a sigmoid's range."""
    scale = np.ptp(labels) / (1 - 2 * SIGMOID_MARGIN) or 1
    return LabelScaling(labels.min() - SIGMOID_MARGIN * scale, scale, needs_float64=True)


def squeezed_into(numbers: np.ndarray, lowest: float, highest: float) -> np.ndarray:
    """Fold all that lies beyond the range into a thin margin within it. Clipping would lose their order.

    An overflow becomes NaN, so that it is still refused.
    """
    margin = RANGE_MARGIN * (highest - lowest)
    inside = numbers.clip(lowest + margin, highest - margin)
    excess = numbers.astype(np.float64) - inside
    with np.errstate(invalid="ignore"):
        squeezed = inside + margin * excess / (margin + np.abs(excess))
    return squeezed.clip(lowest, highest).astype(numbers.dtype)


def _needs_float64(labels: np.ndarray) -> bool:
    """Return whether float32 would lose the labels' differences, or the range of their squares."""
    largest, std = np.abs(labels).max(), labels.std()
    return bool(largest > 1e9 or 0 < std < max(1e-4 * largest, 1e-6))


def ranking_loss(predictions: Tensor, labels: Tensor) -> Tensor:
    """Return the mean logistic loss on the order of each pair with unequal labels, neither NaN."""
    from torch.nn import functional

    gaps = (labels[:, None] - labels).nan_to_num()
    is_unequal = gaps.abs() > 1e-6
    penalty = functional.softplus((predictions - predictions[:, None]) * gaps.sign())
    return (penalty * is_unequal).sum() / is_unequal.sum().clamp(min=1)


TASK = Regression
