"""What follows a fit's last step: calibration on the validation split, and the final scores."""

import time
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import torch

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
from hiddenprobe.training.steps import predict
from hiddenprobe.training.trainer import SAMPLE_SIZE

TYPICAL_NETWORKS = 16


class Evaluation(NamedTuple):
    rows: pa.Table  # of the split
    predictions: np.ndarray
    interval: tuple[np.ndarray, np.ndarray] | None
    scores: Scores


@exact_float32()
def finish(
    predictor: Predictor, history: History, train: SplitDataset, val: SplitDataset, target: str | None = None
) -> None:
    """Let a trained model make its last choices, and add all that it is saved with, except its scores."""
    started = time.perf_counter()
    with blaming_overflows(train):
        changes = predictor.model.finalize(train, val, predictor.objective)
    predictor.method = predictor.method.changed(changes)
    history.seconds += time.perf_counter() - started
    predictor.familiar.fit(map(predictor.model.to_input, train.sample(SAMPLE_SIZE, EVAL_BATCH)))
    predictor.typical = typical_trace(predictor, train)
    task, predictor.calibration = predictor.task, None
    labels, groups = val.labels.reshape(-1, *task.label_shape), val.groups
    predictions = _finite_predictions(predictor, val, "val")
    predictor.calibration = Calibration.of(task, labels, predictions, groups)
    predictor.record = FitRecord(target=target, curve=history.curve)


@torch.no_grad()
@exact_float32()
def typical_trace(predictor: Predictor, train: SplitDataset) -> TypicalTrace | None:
    if not predictor.bank():
        return None
    batches = train.sample(TYPICAL_NETWORKS, TYPICAL_NETWORKS)
    return TypicalTrace.of(cast(Trace, predictor.model.to_input(batch)) for batch in batches)


def evaluate(predictor: Predictor, dataset: SplitDataset, split: str) -> Evaluation:
    """Score a split that is not empty. Coverage is left out on the one that it was calibrated on."""
    predictions = _finite_predictions(predictor, dataset, split)
    scores, interval = predictor.task.score(dataset.labels, predictions), predictor.interval(predictions)
    if interval and split != "val":
        scores |= coverage(predictor.task, dataset.labels, *interval)
    return Evaluation(dataset.rows, predictions, interval, scores)


def _finite_predictions(predictor: Predictor, dataset: SplitDataset, split: str) -> np.ndarray:
    predictions = predict(predictor, dataset)
    is_finite = np.isfinite(predictions).all(tuple(range(1, predictions.ndim)))
    if not is_finite.all():
        names = listed(dataset.rows["model_id"].filter(~is_finite).to_pylist())
        raise RunError(f"the predictions for {names} in the {split} split overflow. Leave those out.")
    return predictions
