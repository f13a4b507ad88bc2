"""The one path from networks to predictions, for Python, the `predict` command and MLflow alike."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError, as_public_errors
from hiddenprobe.io.batches import batch_of, batched
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.kernels.batch_sizes import MAX_GPU_BATCH, BatchSizer
from hiddenprobe.predictor.explanation import Explanation, explanation_of, joined, leave_out
from hiddenprobe.predictor.model import Predictor

EVAL_BATCH = 32
UNFAMILIAR = "lies far outside the networks that the predictor was trained on"
OVERFLOWS = "its responses to the probes overflow"


@dataclass(frozen=True)
class Predictions:
    """What a predictor says of n networks, with a row for each.

    Attributes:
        values: (n,) numbers, or the likeliest classes' names. For k targets, (n, k) numbers or booleans.
        probabilities: (n, classes), or (n, k) for multilabel targets. None if the labels are numbers.
        embeddings: (n, width): the input of the model's last linear layer. For trees the width is 0.
        unfamiliar: (n,): whether the network lies far outside those that the predictor was trained on.
        low: The lower end of a 90% interval for each number in `values`. None if the predictor has none.
        high: Its upper end.
    """

    values: np.ndarray
    probabilities: np.ndarray | None
    embeddings: np.ndarray
    unfamiliar: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None


def raw_numbers(predictions: Predictions) -> np.ndarray:
    """Return the numbers, or else the probabilities."""
    return predictions.values if predictions.probabilities is None else predictions.probabilities


def overflowed(predictions: Predictions) -> np.ndarray:
    """Return (n,): whether each network's prediction is not finite."""
    numbers = raw_numbers(predictions)
    return ~np.isfinite(numbers).all(tuple(range(1, numbers.ndim)))


def unfamiliar_warnings(predictions: Predictions, names: Sequence[str]) -> list[str]:
    consequences = np.where(overflowed(predictions), f": {OVERFLOWS}, and its prediction means nothing", "")
    return [
        f"{names[row]} {UNFAMILIAR}{consequences[row]}."
        for row in np.flatnonzero(predictions.unfamiliar).tolist()
    ]


def noting_names(networks: Iterable[LoadedNetwork], names: list[str]) -> Iterator[LoadedNetwork]:
    """Yield the networks, and add each one's name to `names`."""
    for network in networks:
        names.append(network.name)
        yield network


@torch.no_grad()
@exact_float32()
def score(predictor: Predictor, networks: Iterable[LoadedNetwork]) -> Predictions:
    """Return the predictions for networks that `Ensemble.read` has read."""
    task, model, device = predictor.task, predictor.model, predictor.label_mean.device
    numbers, in_range, embeddings = [predictor.predict([])], [np.empty(0, bool)], []
    batch_size = EVAL_BATCH if model.batches_embeddings else 1
    sizer = BatchSizer(device, batch_size, adapts=model.batches_embeddings)

    def score_rows(loaded: list[LoadedNetwork], rows: range) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        model_input = model.to_input(batch_of(loaded[rows.start : rows.stop]).to(device))
        return *predictor.predict_and_embed(model_input), predictor.is_familiar(model_input)

    for loaded in batched(networks, MAX_GPU_BATCH if sizer.adapts else batch_size):
        with as_public_errors(predictor.method.import_path):
            results = list(sizer.run(partial(score_rows, loaded), range(len(loaded))))
        for batch_numbers, batch_embeddings, is_familiar in results:
            numbers.append(batch_numbers)
            in_range.append(is_familiar & np.isfinite(batch_numbers.reshape(len(is_familiar), -1)).all(1))
            embeddings.append(batch_embeddings)
    predictions = np.concatenate(numbers)
    return Predictions(
        task.label_values(task.predicted_labels(predictions)),
        task.probabilities(predictions),
        concatenate_padded(embeddings),
        ~np.concatenate(in_range),
        *(predictor.interval(predictions) or ()),
    )


@torch.no_grad()
@exact_float32()
def explain(predictor: Predictor, networks: Iterable[LoadedNetwork]) -> Explanation:
    """Return why the predictor scores these networks as it does. There must be at least one."""
    device = predictor.label_mean.device
    with as_public_errors(predictor.method.import_path):
        batches = [
            leave_out(predictor, batch_of(batch).to(device)) for batch in batched(networks, EVAL_BATCH)
        ]
    if not batches:
        raise InputError("there are no networks to explain.")
    return explanation_of(predictor, joined(batches))


def concatenate_padded(matrices: list[np.ndarray]) -> np.ndarray:
    """Join the rows, with zeros after those that are narrower than the widest."""
    if not matrices:
        return np.empty((0, 0), np.float32)
    width = max(matrix.shape[1] for matrix in matrices)
    return np.concatenate([np.pad(matrix, [(0, 0), (0, width - matrix.shape[1])]) for matrix in matrices])
