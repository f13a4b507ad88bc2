"""Score a predictor on a split, and keep its predictions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hiddenprobe import arrow
from hiddenprobe.errors import RunError, listed
from hiddenprobe.training import metrics
from hiddenprobe.zoo.table import IDENTITY
from stages.support.files import Output

if TYPE_CHECKING:
    from hiddenprobe.training.examples import Examples
    from hiddenprobe.training.predictor import Predictor

PREDICTIONS = arrow.versioned(
    "predictions",
    1,
    [*IDENTITY[:4], ("prediction", pa.float32()), ("probabilities", pa.large_list(pa.float32()))],
)


def score_splits(
    predictor: Predictor, splits: Iterable[tuple[str, Examples]], output: Output
) -> dict[str, metrics.Scores]:
    """Write `predictions.parquet`, and give the scores of each split that is not empty."""
    from hiddenprobe.training.loop import predict

    scores, tables = {}, []
    for split, examples in splits:
        if len(examples):
            predictions = predict(predictor, examples)
            finite = np.isfinite(predictions).reshape(len(examples), -1).all(1)
            if not finite.all():
                names = listed(examples.rows["model_id"].filter(~finite).to_pylist())
                raise RunError(f"the predictions for {names} in the {split} split overflow. Leave those out.")
            scores[split] = metrics.score(examples.labels, predictions)
            tables.append(_table(examples.rows, predictions))
    output.write("predictions.parquet", pa.concat_tables(tables or [PREDICTIONS.empty_table()]))
    return scores


def in_brief(scores: dict[str, metrics.Scores], metric: str) -> str:
    shown = {split: each[metric] for split, each in scores.items()}
    return f"{metric} " + ", ".join(
        f"{split} {'undefined' if value is None else f'{value:.3f}'}" for split, value in shown.items()
    )


def _table(rows: pa.Table, predictions: np.ndarray) -> pa.Table:
    if predictions.ndim == 2:
        columns = [predictions.argmax(1).astype("float32"), arrow.lists(list(predictions), pa.float32())]
    else:
        columns = [predictions, pa.nulls(len(predictions), pa.large_list(pa.float32()))]
    # float64 where the labels need it.
    schema = PREDICTIONS.set(4, pa.field("prediction", pa.from_numpy_dtype(columns[0].dtype)))
    return pa.table([*(rows[name] for name, _ in IDENTITY[:4]), *columns], schema=schema)
