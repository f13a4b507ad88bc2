"""Score a predictor on a split, and keep its predictions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.tasks.task import Scores, Task
from hiddenprobe.zoo.table import IDENTITY, to_column
from stages.jobs.files import Output

if TYPE_CHECKING:
    from hiddenprobe.training.evaluation import Evaluation

# Version 2 added `low` and `high`, and lists in place of numbers for several targets.
PREDICTIONS = arrow.versioned(
    "predictions",
    2,
    [
        *IDENTITY[:4],
        ("prediction", pa.float32()),
        ("probabilities", pa.large_list(pa.float32())),
        ("low", pa.float32()),
        ("high", pa.float32()),
    ],
)


def write_predictions(task: Task, evaluations: Iterable[Evaluation], output: Output) -> None:
    """Write `predictions.parquet`, with each split's rows in order of `model_id`."""
    tables = [
        prediction_table(task, rows, predictions, interval).sort_by("model_id")
        for rows, predictions, interval, _ in evaluations
    ]
    output.write("predictions.parquet", pa.concat_tables(tables or [PREDICTIONS.empty_table()]))


def describe_scores(scores: dict[str, Scores], metric: str) -> str:
    values = {split: by_metric[metric] for split, by_metric in scores.items()}
    return f"{metric} " + ", ".join(
        f"{split} {'undefined' if value is None else f'{value:.3f}'}" for split, value in values.items()
    )


def prediction_table(
    task: Task, rows: pa.Table, predictions: np.ndarray, interval: tuple[np.ndarray, np.ndarray] | None
) -> pa.Table:
    """Return rows of PREDICTIONS. Its numbers are float64 where the labels need it."""
    columns = {name: rows[name] for name, _ in IDENTITY[:4]}
    columns["prediction"] = to_column(task.predicted_labels(predictions))
    if (probabilities := task.probabilities(predictions)) is None:
        columns["probabilities"] = pa.nulls(len(rows), pa.large_list(pa.float32()))
    else:
        columns["probabilities"] = arrow.lists(list(probabilities), pa.float32())
    ends = map(to_column, interval) if interval else [pa.nulls(len(rows), pa.float32())] * 2
    return pa.table(columns | dict(zip(("low", "high"), ends, strict=True)), metadata=PREDICTIONS.metadata)
