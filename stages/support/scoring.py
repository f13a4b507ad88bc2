"""Score a predictor on a split, and keep its predictions."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from hiddenprobe import arrow
from hiddenprobe.errors import RunError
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

    scores, tables = {}, [PREDICTIONS.empty_table()]
    for split, examples in splits:
        if len(examples):
            predictions = predict(predictor, examples)
            if not np.isfinite(predictions).all():
                raise RunError(f"some predictions on the {split} split are not finite.")
            scores[split] = metrics.score(examples.labels, predictions)
            tables.append(_table(examples.rows, predictions))
    output.write("predictions.parquet", pa.concat_tables(tables))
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
    return pa.table([*(rows[name] for name, _ in IDENTITY[:4]), *columns], schema=PREDICTIONS)
