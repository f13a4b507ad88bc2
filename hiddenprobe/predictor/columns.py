"""The columns that `predict` writes for a network."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from hiddenprobe.tasks.task import Task

if TYPE_CHECKING:
    from hiddenprobe.predictor.explanation import Explanation
    from hiddenprobe.predictor.inference import Predictions

# Every column after `file`. A file with any other holds something of the user's.
SCORE_COLUMN = re.compile(
    r"prediction|low|high|(prediction|low|high|probability|effect_of)_.*|unfamiliar|embedding(_\d+)?",
    re.DOTALL,
)


def _by_target(task: Task, name: str, values: np.ndarray, separator: str = "_") -> dict[str, np.ndarray]:
    if not task.target_names:
        return {name: values}
    return {f"{name}{separator}{target}": values[:, index] for index, target in enumerate(task.target_names)}


def prediction_columns(task: Task, predictions: Predictions) -> dict[str, np.ndarray]:
    columns = _by_target(task, "prediction", predictions.values)
    if predictions.low is not None and predictions.high is not None:
        columns |= _by_target(task, "low", predictions.low) | _by_target(task, "high", predictions.high)
    if predictions.probabilities is not None:
        for index, name in enumerate(task.classes or task.target_names or ()):
            columns[f"probability_{name}"] = predictions.probabilities[:, index]
    return columns | {"unfamiliar": predictions.unfamiliar}


def effect_columns(task: Task, explanation: Explanation) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for index, name in enumerate(explanation.layer_names):
        columns |= _by_target(task, f"effect_of_{name}", explanation.layers[:, index], "_on_")
    for index in range(explanation.probes.shape[1]):
        columns |= _by_target(task, f"effect_of_probe_{index}", explanation.probes[:, index], "_on_")
    return columns
