"""The table of scores that the `predict` command gives."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.predictor import inference
from hiddenprobe.predictor.ensemble import Ensemble
from hiddenprobe.predictor.explanation import Explanation
from hiddenprobe.predictor.inference import Predictions
from hiddenprobe.tasks.task import Task

SCORES = arrow.versioned("scores", 1, [("file", pa.string())])
# Every column after `file`. A file with any other holds something of the user's.
SCORE_COLUMN = re.compile(
    r"prediction|low|high|(prediction|low|high|probability|effect_of)_.*|unfamiliar|embedding(_\d+)?",
    re.DOTALL,
)


def score_table(
    predictor: Ensemble, networks: Iterable[LoadedNetwork], log: ReadingLog, embeddings: bool, explain: bool
) -> pa.Table:
    """Return a row for each network. One whose prediction is not finite is refused instead."""
    networks, names = list(networks) if explain else networks, list[str]()
    predictions, task = predictor.score(inference.noting_names(networks, names)), predictor.first.task
    columns = {"file": pa.array(names, pa.string()), **_prediction_columns(task, predictions)}
    if explain and names:
        columns |= _effect_columns(task, inference.explain(predictor.first, networks))
    if embeddings:
        columns["embedding"] = arrow.lists(list(predictions.embeddings), pa.float32())
    has_overflowed = inference.overflowed(predictions)
    for row in np.flatnonzero(has_overflowed):
        log.refuse(f"{names[row]}: {inference.OVERFLOWS}.")
    return pa.table(columns, metadata=SCORES.metadata).filter(~has_overflowed)


def _by_target(task: Task, name: str, values: np.ndarray, separator: str = "_") -> dict[str, np.ndarray]:
    if not task.target_names:
        return {name: values}
    return {f"{name}{separator}{target}": values[:, index] for index, target in enumerate(task.target_names)}


def _prediction_columns(task: Task, predictions: Predictions) -> dict[str, np.ndarray]:
    columns = _by_target(task, "prediction", predictions.values)
    if predictions.low is not None and predictions.high is not None:
        columns |= _by_target(task, "low", predictions.low) | _by_target(task, "high", predictions.high)
    if predictions.probabilities is not None:
        for index, name in enumerate(task.classes or task.target_names or ()):
            columns[f"probability_{name}"] = predictions.probabilities[:, index]
    return columns | {"unfamiliar": predictions.unfamiliar}


def _effect_columns(task: Task, explanation: Explanation) -> dict[str, np.ndarray]:
    columns: dict[str, np.ndarray] = {}
    for index, name in enumerate(explanation.layer_names):
        columns |= _by_target(task, f"effect_of_{name}", explanation.layers[:, index], "_on_")
    for index in range(explanation.probes.shape[1]):
        columns |= _by_target(task, f"effect_of_probe_{index}", explanation.probes[:, index], "_on_")
    return columns
