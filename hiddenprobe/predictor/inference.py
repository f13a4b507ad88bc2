"""The one path from networks to predictions, for Python, the `predict` command and MLflow alike."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError, as_public_errors
from hiddenprobe.io.folders.parts import BATCH_BYTES
from hiddenprobe.io.networks import LoadedNetwork, Network, batch_of, read, states_settings
from hiddenprobe.io.references import network_of_row
from hiddenprobe.kernels.batch_sizes import MAX_GPU_BATCH, BatchSizer
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.registry import as_run, changed_config, parse_architecture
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


def warn_of_odd_networks(predictions: Predictions, names: Sequence[str]) -> None:
    meaningless = overflowed(predictions)
    for index in np.flatnonzero(predictions.unfamiliar).tolist():
        consequence = f": {OVERFLOWS}, and its prediction means nothing" if meaningless[index] else ""
        warnings.warn(f"{names[index]} {UNFAMILIAR}{consequence}", stacklevel=3)


def load_for(predictor: Predictor, network: Network, name: str, settings: Mapping[str, Any]) -> LoadedNetwork:
    """Read a network as the predictor's zoo was read, and refuse one that it does not fit."""
    zoo = predictor.zoo
    if zoo.varying and not states_settings(network):
        _check_given(zoo.varying, settings, name)
    config, inherited = changed_config(zoo.config, settings, name), zoo.shared.keys() - settings.keys()
    loaded = read(network, name, config, inherited)
    _check_given(zoo.varying, {*settings, *loaded.stated}, name)
    return loaded._replace(architecture=_checked_architecture(predictor, loaded.architecture, name))


def _check_given(varying: Sequence[str], given: Collection[str], name: str) -> None:
    # A frequency is asked for separately, and only of a network that has sines.
    if missing_keys := [key for key in varying if key not in (*given, "frequency")]:
        raise InputError(
            f"{name}: the predictor's zoo had more than one {missing_keys[0]}, and weights do not say it. "
            f"Give the setting '{missing_keys[0]}'."
        )


def load_row(
    predictor: Predictor, name: str, architecture_text: str, weights: Any, reference_text: Any = None
) -> LoadedNetwork:
    """Read a row of a zoo table, and refuse a network that the predictor does not fit."""
    try:
        architecture, values = parse_architecture(architecture_text), np.asarray(weights, np.float32)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{name} is not a row of a zoo table ({error}).") from None
    return network_of_row(name, _checked_architecture(predictor, architecture, name), values, reference_text)


def _checked_architecture(predictor: Predictor, architecture: Architecture, name: str) -> Architecture:
    """Check the architecture, and return it with the zoo's forward pass and the caller's factory."""
    zoo = predictor.zoo
    predictor.check_compatible(architecture, name)
    return as_run(zoo.family.as_configured(architecture, zoo.config, zoo.architecture, name), zoo.forward)


def batched(networks: Iterable[LoadedNetwork], max_size: int) -> Iterator[list[LoadedNetwork]]:
    batch = []
    for network in networks:
        batch.append(network)
        if len(batch) == max_size or sum(member.weights.nbytes for member in batch) >= BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


@torch.no_grad()
@exact_float32()
def score(predictor: Predictor, networks: Iterable[LoadedNetwork]) -> Predictions:
    """Return the predictions for networks that `load_for` or `load_row` has read."""
    task, model, device = predictor.task, predictor.model, predictor.label_mean.device
    numbers, in_range, embeddings = [predictor.predict([])], [np.empty(0, bool)], []
    batch_size = EVAL_BATCH if model.batches_embeddings else 1
    sizer = BatchSizer(device, batch_size, adapts=model.batches_embeddings)

    def score_rows(loaded: list[LoadedNetwork], rows: range) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        model_input = model.to_input(batch_of(loaded[rows.start : rows.stop]).to(device))
        return *predictor.predict_and_embed(model_input), predictor.familiar(model_input).cpu().numpy()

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
