"""What follows a fit's last step: calibration on the validation split, and the final scores."""

import time
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import RunError, listed
from hiddenprobe.networks.trace import Trace
from hiddenprobe.predictor.inference import EVAL_BATCH
from hiddenprobe.predictor.model import FitRecord, Predictor
from hiddenprobe.predictor.typical import TypicalTrace
from hiddenprobe.tasks.calibration import Calibration, coverage
from hiddenprobe.tasks.task import Scores
from hiddenprobe.training.blame import blaming_overflows
from hiddenprobe.training.checkpoint import History
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.training.steps import raw_outputs
from hiddenprobe.training.trainer import SAMPLE_SIZE, record_single_fit, validation_outputs

TYPICAL_NETWORKS = 16


class Evaluation(NamedTuple):
    rows: pa.Table  # of the split
    predictions: np.ndarray
    interval: tuple[np.ndarray, np.ndarray] | None
    scores: Scores


@exact_float32()
def finish(
    predictor: Predictor, history: History, train: SplitDataset, val: SplitDataset, target: str | None = None
) -> Evaluation | None:
    """Let a trained model make its last choices, and add all that it is saved with, except its test scores.

    Returns:
        How it does on the validation split, or by its own cross-validation. None if it has neither.
    """
    started, model, task = time.perf_counter(), predictor.model, predictor.task
    took_steps = model.trains_by_gradient
    with blaming_overflows(train):
        predictor.method = predictor.method.changed(model.finalize(train, val, predictor.objective))
    if took_steps and not model.trains_by_gradient:  # the curve must be that of the model that is kept
        record_single_fit(predictor, history, train, val)
    history.seconds += time.perf_counter() - started
    predictor.familiar.fit(map(model.to_input, train.sample(SAMPLE_SIZE, EVAL_BATCH)))
    predictor.typical, predictor.calibration = typical_trace(predictor, train), None

    validated, raw = validation_outputs(predictor, train, val)
    labels, predictions = (
        validated.labels.reshape(-1, *task.label_shape),
        _finite(predictor, validated, raw, "val"),
    )
    predictor.calibration = Calibration.of(task, labels, predictions, raw.numpy(), validated.groups)
    moments = None if task.categorical or task.target_names else (train.labels.mean(), train.labels.std())
    predictor.record = FitRecord(
        target=target, label_moments=moments, is_cross_validated=bool(model.held_out), curve=history.curve
    )
    return evaluate(predictor, validated, "val", raw) if len(validated) else None


@torch.no_grad()
@exact_float32()
def typical_trace(predictor: Predictor, train: SplitDataset) -> TypicalTrace | None:
    if not predictor.bank():
        return None
    batches = train.sample(TYPICAL_NETWORKS, TYPICAL_NETWORKS)
    return TypicalTrace.of(cast(Trace, predictor.model.to_input(batch)) for batch in batches)


def evaluate(
    predictor: Predictor, dataset: SplitDataset, split: str, raw: Tensor | None = None
) -> Evaluation:
    """Score a split that is not empty. Coverage is left out on the one that it was calibrated on."""
    predictions = _finite(predictor, dataset, raw_outputs(predictor, dataset) if raw is None else raw, split)
    scores, interval = predictor.task.score(dataset.labels, predictions), predictor.interval(predictions)
    if interval and split != "val":
        scores |= coverage(predictor.task, dataset.labels, *interval)
    rows = dataset.rows
    if split == "val" and "split" in rows.column_names:  # some may be the train split's, held out in turn
        rows = rows.set_column(rows.column_names.index("split"), "split", pa.repeat(split, len(rows)))
    return Evaluation(rows, predictions, interval, scores)


def _finite(predictor: Predictor, dataset: SplitDataset, raw: Tensor, split: str) -> np.ndarray:
    """Return the predictions for these raw outputs, or name the networks for which they overflow."""
    predictions = predictor.decode(raw)
    is_finite = np.isfinite(predictions).all(tuple(range(1, predictions.ndim)))
    if not is_finite.all():
        names = listed(dataset.rows["model_id"].filter(~is_finite).to_pylist())
        raise RunError(f"the predictions for {names} in the {split} split overflow. Leave those out.")
    return predictions
