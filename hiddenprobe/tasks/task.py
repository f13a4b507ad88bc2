"""The interface between a kind of target and the rest of the project.

Planning imports every task, and must not wait for PyTorch. So a task imports it inside its methods.
"""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from hiddenprobe.tasks.labels import LabelColumn

if TYPE_CHECKING:
    from torch import Tensor

Scores = dict[str, float | None]  # by metric; one that is undefined, such as the tau of equal labels, is None
Label = float | tuple[float, ...]  # with several targets a number for each, which is NaN where it is missing
Objective = Literal["squared_error", "cross_entropy", "binary_cross_entropy"]
ClassType = Literal["text", "boolean", "number"]
UNDEFINED = -2.0  # the selection score in place of a None: below any tau


class LossOptions(NamedTuple):
    """The training settings `loss` and `ranking_weight`, which a task may read."""

    name: str
    ranking_weight: float = 0.0


class LabelScaling(NamedTuple):
    """The model is trained towards (label - mean) / scale."""

    mean: float | np.ndarray = 0.0
    scale: float | np.ndarray = 1.0
    needs_float64: bool = False


class Target(NamedTuple):
    """One target of a split, with the networks that have a label for it."""

    name: str | None  # None if it is the only one
    task: Task
    rows: np.ndarray
    labels: np.ndarray
    predictions: np.ndarray


@dataclass(frozen=True)
class Task(ABC):
    """A kind of target. A label is stored as one number: its value, or the index of its class.

    A model gives (B, outputs) raw outputs. `decode` turns those into predictions, and the methods after it
    take predictions in that form. `SeveralTargets` is the base for labels of more than one number.
    """

    name: ClassVar[str]  # the value of `zoo.task`
    metric: ClassVar[str]  # the key of `score` that epochs and settings are chosen by; higher is better
    metric_title: ClassVar[str]  # that metric in a report
    error_metric: ClassVar[str]  # the key that breaks its ties; lower is better
    # Whether labels are categories, which have no order and no mean.
    categorical: ClassVar[bool] = False
    # The loss for a library that does its own training, as for trees; None if none suits.
    objective: ClassVar[Objective | None] = None

    classes: tuple[str, ...] | None = None
    target_names: tuple[str, ...] | None = None  # if there are several targets

    @classmethod
    @abstractmethod
    def parse_labels(cls, column: LabelColumn) -> tuple[Self, Mapping[int, Label]]:
        """Return the task, and the label of each row of `column` that has one.

        Raises:
            InputError: Naming `column.at(row)`, for a cell that is no such label.
        """

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape of one network's label."""
        return (len(self.target_names),) if self.target_names else ()

    @property
    def outputs(self) -> int:
        """The number of raw outputs for each network."""
        return 1

    def label_scaling(self, labels: np.ndarray, options: LossOptions) -> LabelScaling:
        """Return how to scale labels for the loss, given those of the train split."""
        return LabelScaling()

    @abstractmethod
    def loss(self, raw: Tensor, labels: Tensor, scaled: Tensor, options: LossOptions) -> Tensor:
        """Return the mean loss of a batch.

        Args:
            raw: The model's (B, outputs) outputs.
            labels: The (B,) labels.
            scaled: The same after `label_scaling`.
            options: The method's settings for the loss.
        """

    @abstractmethod
    def decode(self, raw: Tensor, mean: Tensor, scale: Tensor, options: LossOptions) -> Tensor:
        """Return predictions: (B,) numbers, or (B, classes) probabilities.

        Args:
            raw: The model's (B, outputs) outputs.
            mean: The shift of `label_scaling`, in the type that predictions should have.
            scale: Its divisor.
            options: The settings that the model was trained with.
        """

    @abstractmethod
    def score(self, labels: np.ndarray, predictions: np.ndarray) -> Scores:
        """Return every metric of these predictions, `metric` and `error_metric` among them."""

    def by_target(self, labels: np.ndarray, predictions: np.ndarray) -> Iterator[Target]:
        """Yield each target as if it were the only one."""
        yield Target(None, self, np.arange(len(labels)), labels, predictions)

    def strata(self, labels: Sequence[Any]) -> Sequence[float]:
        """Return a number for each label, by which splits are stratified."""
        return labels

    def selection_score(self, scores: Scores) -> tuple[float, float]:
        """Return what ranks epochs and trials, higher first."""
        headline, error = scores.get(self.metric), scores.get(self.error_metric)
        return UNDEFINED if headline is None else headline, -sys.float_info.max if error is None else -error

    def predicted_labels(self, predictions: np.ndarray) -> np.ndarray:
        """Return the (n,) labels that the predictions stand for, as labels are stored."""
        return predictions

    def probabilities(self, predictions: np.ndarray) -> np.ndarray | None:
        """Return the (n, classes) probabilities, for a task that has any."""
        return None

    def label_values(self, labels: np.ndarray) -> np.ndarray:
        """Return stored labels as the user wrote them."""
        return labels

    def typed(self, values: np.ndarray) -> np.ndarray:
        """Return `label_values` in the type that the labels were given in."""
        return values

    def resampled_metric(
        self, labels: np.ndarray, predicted_labels: np.ndarray, counts: np.ndarray
    ) -> np.ndarray:
        """Return `metric` in each bootstrap draw, or NaN. (draws, n) `counts` repeat the rows."""
        scores = (self.score(labels.repeat(draw), predicted_labels.repeat(draw)) for draw in counts)
        return np.array([by_metric[self.metric] for by_metric in scores], float)

    def label_warnings(self, train_labels: np.ndarray) -> list[str]:
        """Return a sentence for whatever the user should know about their labels before a fit."""
        return []
