"""Score a predictor on a split, and keep its predictions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import RunError, listed
from hiddenprobe.tasks.task import Scores, Task
from hiddenprobe.zoo.table import IDENTITY
from stages.support.files import Output

if TYPE_CHECKING:
    from hiddenprobe.predictor.model import Predictor
    from hiddenprobe.training.data import SplitDataset

PREDICTIONS = arrow.versioned(
    "predictions",
    1,
    [*IDENTITY[:4], ("prediction", pa.float32()), ("probabilities", pa.large_list(pa.float32()))],
)


def score_splits(
    predictor: Predictor, splits: Iterable[tuple[str, SplitDataset]], output: Output
) -> dict[str, Scores]:
    """Write `predictions.parquet`, and return the scores of each split that is not empty."""
    from hiddenprobe.training.steps import predict

    scores, tables = {}, []
    for split, dataset in splits:
        if len(dataset):
            predictions = predict(predictor, dataset)
            finite = np.isfinite(predictions).reshape(len(dataset), -1).all(1)
            if not finite.all():
                names = listed(dataset.rows["model_id"].filter(~finite).to_pylist())
                raise RunError(f"the predictions for {names} in the {split} split overflow. Leave those out.")
            scores[split] = predictor.task.score(dataset.labels, predictions)
            tables.append(_table(predictor.task, dataset.rows, predictions))
    output.write("predictions.parquet", pa.concat_tables(tables or [PREDICTIONS.empty_table()]))
    return scores


def describe_scores(scores: dict[str, Scores], metric: str) -> str:
    values = {split: by_metric[metric] for split, by_metric in scores.items()}
    return f"{metric} " + ", ".join(
        f"{split} {'undefined' if value is None else f'{value:.3f}'}" for split, value in values.items()
    )


def _table(task: Task, rows: pa.Table, predictions: np.ndarray) -> pa.Table:
    probabilities = task.probabilities(predictions)
    if probabilities is None:
        probability_column = pa.nulls(len(predictions), pa.large_list(pa.float32()))
    else:
        probability_column = arrow.lists(list(probabilities), pa.float32())
    columns = [task.predicted_labels(predictions), probability_column]
    # float64 where the labels need it.
    schema = PREDICTIONS.set(4, pa.field("prediction", pa.from_numpy_dtype(columns[0].dtype)))
    return pa.table([*(rows[name] for name, _ in IDENTITY[:4]), *columns], schema=schema)
