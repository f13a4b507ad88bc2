"""The targets are yes-or-no labels, such as which classes a network was trained on."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from hiddenprobe.core.errors import InputError
from hiddenprobe.io.tables.numbers import is_missing, number
from hiddenprobe.tasks.class_names import as_classes
from hiddenprobe.tasks.classification import Classification
from hiddenprobe.tasks.labels import LabelColumn
from hiddenprobe.tasks.several import SeveralTargets
from hiddenprobe.tasks.task import Label, LossOptions

if TYPE_CHECKING:
    from torch import Tensor

YES_OR_NO = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Multilabel(SeveralTargets):
    """Labels that are each true or false. Predictions are the probabilities that they are true."""

    name = "multilabel"
    metric, metric_title, error_metric = "accuracy", "mean accuracy", "cross_entropy"
    categorical = True
    objective = "binary_cross_entropy"
    single = Classification(("false", "true"))

    @classmethod
    def parse_labels(cls, column: LabelColumn) -> tuple[Self, dict[int, Label]]:
        """Read one column whose cells list names, such as "cat; dog". Each name becomes a target."""
        sets = {
            row: names for row, cell in column.cells.items() if (names := _listed_names(cell)) is not None
        }
        mentions = [(row, name) for row, names in sets.items() for name in names]
        indices, classes = as_classes(dict(enumerate(name for _, name in mentions)), column.name)
        labels = {row: [0.0] * len(classes) for row in sets}
        for mention, (row, name) in enumerate(mentions):
            if mention not in indices:
                raise InputError(f"{column.at(row)}: '{name}' marks a missing label, among names of classes.")
            labels[row][int(indices[mention])] = 1.0
        return cls(target_names=classes), {row: tuple(label) for row, label in labels.items()}

    @classmethod
    def parse_target(cls, column: LabelColumn) -> Mapping[int, float]:
        labels = {}
        for row, cell in column.cells.items():
            value = YES_OR_NO.get(str(cell).casefold(), number(cell, "."))
            value = number(cell, ",") if value is None else value
            if value in (0, 1):
                labels[row] = float(value == 1)
            elif not is_missing(cell):
                raise InputError(
                    f"{column.at(row)}: '{cell}' is not 0 or 1, true or false, or yes or no. Several targets "
                    "must be all of that kind, or all numbers."
                )
        return labels

    def strata(self, labels: Sequence[Any]) -> list[float]:
        """Return each network's rarest true label, so that those reach every split. -1 is none."""
        is_true = np.array(labels) == 1
        counts = np.where(is_true, is_true.sum(0), np.inf)
        return np.where(is_true.any(1), counts.argmin(1), -1).tolist()

    def single_predictions(self, column: np.ndarray) -> np.ndarray:
        return np.stack([1 - column, column], 1)

    def loss(self, raw: Tensor, labels: Tensor, scaled: Tensor, options: LossOptions) -> Tensor:
        from torch.nn import functional

        targets = labels.nan_to_num().to(raw.dtype)
        losses = functional.binary_cross_entropy_with_logits(raw, targets, reduction="none")
        return (losses * ~labels.isnan()).mean()

    def decode(self, raw: Tensor, mean: Tensor, scale: Tensor, options: LossOptions) -> Tensor:
        return raw.sigmoid()

    def predicted_labels(self, predictions: np.ndarray) -> np.ndarray:
        return (predictions > 0.5).astype(np.float32)

    def probabilities(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def label_values(self, labels: np.ndarray) -> np.ndarray:
        return labels == 1


def _listed_names(cell: Any) -> list[Any] | None:
    """Return the names in a list, or in text such as "a; b", "[0 3]" or "['a', 'b']". None is no label."""
    if isinstance(cell, list | tuple | set | frozenset):
        return list(cell)
    if not isinstance(cell, str):
        return [cell]
    if cell.casefold() in ("none", "set()"):
        return []
    if is_missing(cell):
        return None
    inner = cell[1:-1] if cell[0] + cell[-1] in ("[]", "()", "{}") else cell
    if quoted := re.findall(r"""(?:^|[\s,;|])(['"])(.*?)\1(?=$|[\s,;|])""", inner):
        return [name for _, name in quoted]
    names = inner.split() if re.fullmatch(r"[\d\s]+", inner) else re.split(r"[,;|\n]", inner)
    return [name.strip() for name in names if name.strip()]


TASK = Multilabel
