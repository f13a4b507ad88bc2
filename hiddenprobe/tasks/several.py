"""Several targets at once, of which a network may lack some."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from hiddenprobe.core.errors import InputError, warning_about
from hiddenprobe.tasks import metrics
from hiddenprobe.tasks.labels import LabelColumn
from hiddenprobe.tasks.regression import SIGMOID_LOSSES, Regression, ranking_loss, within_sigmoid
from hiddenprobe.tasks.task import Label, LabelScaling, LossOptions, Scores, Target, Task

if TYPE_CHECKING:
    from torch import Tensor

MAX_TARGETS = 1000


class SeveralTargets(Task):
    """k targets of one kind. Labels, raw outputs and predictions are (n, k), and a missing label is NaN."""

    single: ClassVar[Task]  # the task of one target
    target_names: tuple[str, ...]

    @classmethod
    @abstractmethod
    def parse_target(cls, column: LabelColumn) -> Mapping[int, float]:
        """Return one target's labels by row."""

    @classmethod
    def parse_columns(cls, columns: Mapping[str, LabelColumn]) -> tuple[Self, dict[int, Label]]:
        """Return the task, and the labels of each row that has any, given each target's column."""
        if len(columns) > MAX_TARGETS:
            raise InputError(f"there are {len(columns):,} targets, and the limit is {MAX_TARGETS:,}.")
        targets = [cls.parse_target(column) for column in columns.values()]
        rows = sorted(set().union(*targets))
        return cls(target_names=tuple(columns)), {
            row: tuple(target.get(row, math.nan) for target in targets) for row in rows
        }

    @property
    def outputs(self) -> int:
        return len(self.target_names)

    def single_predictions(self, column: np.ndarray) -> np.ndarray:
        """Return one target's column of predictions in the form that `single` scores."""
        return column

    def by_target(self, labels: np.ndarray, predictions: np.ndarray) -> Iterator[Target]:
        for index, name in enumerate(self.target_names):
            rows = np.flatnonzero(~np.isnan(labels[:, index]))
            yield Target(
                name,
                self.single,
                rows,
                labels[rows, index],
                self.single_predictions(predictions[rows, index]),
            )

    def score(self, labels: np.ndarray, predictions: np.ndarray) -> Scores:
        known = (target for target in self.by_target(labels, predictions) if len(target.rows))
        scores = {target.name: target.task.score(target.labels, target.predictions) for target in known}
        return metrics.combine_targets(scores)

    def resampled_metric(
        self, labels: np.ndarray, predicted_labels: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        by_target = []
        for column, predicted in zip(labels.T, predicted_labels.T, strict=True):
            is_known = ~np.isnan(column)
            by_target.append(
                self.single.resampled_metric(column[is_known], predicted[is_known], counts[:, is_known])
            )
        return np.nanmean(by_target, 0)

    def label_warnings(self, train_labels: np.ndarray) -> list[str]:
        constant = []
        for name, column in zip(self.target_names, train_labels.T, strict=True):
            if np.isnan(column).all():
                raise InputError(f"no network of the train split has a label for the target '{name}'.")
            if np.nanmin(column) == np.nanmax(column):
                constant.append(name)
        return [warning_about("targets that are constant in the train split", constant)] if constant else []


class SeveralNumbers(SeveralTargets):
    """Regression on several targets. Each is scaled by itself, so that its units do not weigh it."""

    name = Regression.name
    metric, metric_title, error_metric = Regression.metric, "mean Kendall's tau", Regression.error_metric
    objective = "squared_error"
    single = Regression()

    @classmethod
    def parse_labels(cls, column: LabelColumn) -> tuple[Self, dict[int, Label]]:
        return cls.parse_columns({column.name: column})

    @classmethod
    def parse_target(cls, column: LabelColumn) -> Mapping[int, float]:
        return Regression.parse_labels(column)[1]

    def strata(self, labels: Sequence[Any]) -> list[float]:
        """Return each network's mean standard score."""
        table = np.ma.masked_invalid(np.array(labels))
        return ((table - table.mean(0)) / table.std(0)).mean(1).filled(0).tolist()

    def label_scaling(self, labels: np.ndarray, options: LossOptions) -> LabelScaling:
        self.label_warnings(labels)  # which refuses a target without labels
        scalings = [
            within_sigmoid(known)
            if options.name in SIGMOID_LOSSES
            else self.single.label_scaling(known, LossOptions("standardised-mse"))
            for known in (column[~np.isnan(column)] for column in labels.T)
        ]
        means, scales, need_float64 = zip(*scalings, strict=True)
        return LabelScaling(np.array(means), np.array(scales), any(need_float64))

    def loss(self, raw: Tensor, labels: Tensor, scaled: Tensor, options: LossOptions) -> Tensor:
        from torch.nn import functional

        scaled = scaled.to(raw.dtype)
        if options.name == "bce":
            losses = functional.binary_cross_entropy_with_logits(raw, scaled.nan_to_num(), reduction="none")
        else:
            losses = (
                (raw.sigmoid() if options.name == "sigmoid-mse" else raw) - scaled.nan_to_num()
            ).square()
        loss = (losses * ~scaled.isnan()).mean()
        if options.ranking_weight:
            loss = loss + options.ranking_weight * sum(map(ranking_loss, raw.T, scaled.T)) / self.outputs
        return loss

    def decode(self, raw: Tensor, mean: Tensor, scale: Tensor, options: LossOptions) -> Tensor:
        return (raw.sigmoid() if options.name in SIGMOID_LOSSES else raw).to(mean.dtype) * scale + mean
