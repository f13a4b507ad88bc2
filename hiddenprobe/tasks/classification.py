"""The target is one of a few classes, such as the digit that an INR draws."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np

from hiddenprobe.core.errors import warning_about
from hiddenprobe.tasks import metrics
from hiddenprobe.tasks.class_names import as_classes, doubtful_classes
from hiddenprobe.tasks.labels import LabelColumn
from hiddenprobe.tasks.task import ClassType, LossOptions, Scores, Task

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Classification(Task):
    """Classes, trained by cross-entropy and scored by accuracy. Predictions are probabilities."""

    name = "classification"
    metric = metric_title = "accuracy"
    error_metric = "cross_entropy"
    categorical = True
    objective = "cross_entropy"

    classes: tuple[str, ...] = ()
    class_type: ClassType = field(default="text", compare=False)

    @classmethod
    def parse_labels(cls, column: LabelColumn) -> tuple[Self, dict[int, float]]:
        # As numbers where they are, so that 1 and 1.0 are one class.
        labels, classes = as_classes(column.numbers() if column.is_numeric else column.cells, column.name)
        is_boolean = classes == ("false", "true") and column.may_be_boolean
        return cls(
            classes, class_type="number" if column.is_numeric else "boolean" if is_boolean else "text"
        ), labels

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def loss(self, raw: Tensor, labels: Tensor, scaled: Tensor, options: LossOptions) -> Tensor:
        from torch.nn import functional

        return functional.cross_entropy(raw, labels.long())

    def decode(self, raw: Tensor, mean: Tensor, scale: Tensor, options: LossOptions) -> Tensor:
        return raw.softmax(1)

    def score(self, labels: np.ndarray, predictions: np.ndarray) -> Scores:
        true_class_probability = predictions[np.arange(len(labels)), labels.astype(int)]
        scores = {
            "accuracy": np.mean(predictions.argmax(1) == labels),
            "cross_entropy": -np.log(np.maximum(true_class_probability, 1e-30)).mean(),
        }
        if self.outputs == 2:
            scores["roc_auc"] = metrics.roc_auc(labels, predictions[:, 1])
        return metrics.as_scores(scores)

    def predicted_labels(self, predictions: np.ndarray) -> np.ndarray:
        return predictions.argmax(1).astype(np.float32)

    def probabilities(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def label_values(self, labels: np.ndarray) -> np.ndarray:
        return np.array(self.classes)[labels.astype(int)]

    def typed(self, values: np.ndarray) -> np.ndarray:
        if self.class_type != "number":
            return values == "true" if self.class_type == "boolean" else values
        is_whole = all(name.lstrip("-").isdigit() for name in self.classes)
        return values.astype(np.int64 if is_whole else np.float64)

    def resampled_metric(
        self, labels: np.ndarray, predicted_labels: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        return counts[:, labels == predicted_labels].sum(1) / counts.sum(1)

    def label_warnings(self, train_labels: np.ndarray) -> list[str]:
        label_warnings, seen = doubtful_classes(self.classes), set(train_labels)
        if unseen := [name for index, name in enumerate(self.classes) if index not in seen]:
            label_warnings.append(
                warning_about(
                    "classes that are not in the train split, and so will never be predicted", unseen
                )
            )
        return label_warnings


TASK = Classification
