"""The one path from networks to predictions, for Python, the `predict` command and MLflow alike."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError, explained
from hiddenprobe.io.networks import LoadedNetwork, Network, batch_of, read
from hiddenprobe.io.states import BATCH_BYTES
from hiddenprobe.methods.weights.space import BySymmetry
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.registry import as_run, changed_config, parse_architecture
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.predictor.range_detector import as_read

EVAL_BATCH = 32
UNFAMILIAR = "lies far outside the networks that the predictor was trained on"


OVERFLOWS = "its responses to the probes overflow"


@dataclass(frozen=True)
class Predictions:
    """A row for each network."""

    values: np.ndarray  # numbers, or the names of classes
    probabilities: np.ndarray | None  # (n, classes)
    embeddings: np.ndarray  # (n, width): what the predictor's last linear map is given
    unfamiliar: np.ndarray  # whether it lies far outside those trained on


def raw_numbers(predictions: Predictions) -> np.ndarray:
    """(n,) numbers, or (n, classes) probabilities."""
    return predictions.values if predictions.probabilities is None else predictions.probabilities


def overflowed(predictions: Predictions) -> np.ndarray:
    """(n,): whether each network's prediction is not finite."""
    numbers = raw_numbers(predictions)
    return ~np.isfinite(numbers).all(tuple(range(1, numbers.ndim)))


def warn_of_odd_networks(predictions: Predictions, names: Sequence[str]) -> None:
    meaningless = overflowed(predictions)
    for place in np.flatnonzero(predictions.unfamiliar).tolist():
        more = f": {OVERFLOWS}, and its prediction means nothing" if meaningless[place] else ""
        warnings.warn(f"{names[place]} {UNFAMILIAR}{more}", stacklevel=3)


def load_for(predictor: Predictor, network: Network, name: str, settings: Mapping[str, Any]) -> LoadedNetwork:
    """Read a network as the predictor's zoo was read, and refuse one that it does not fit."""
    zoo = predictor.zoo
    # A frequency is asked for later, and only of a network that has sines.
    if unsaid := [key for key in zoo.varying if key not in (*settings, "frequency")]:
        raise InputError(
            f"{name}: the predictor's zoo had more than one {unsaid[0]}, and weights do not say it. "
            f"Give the setting '{unsaid[0]}'."
        )
    loaded = read(network, name, changed_config(zoo.config, settings, name))
    return loaded._replace(architecture=admitted(predictor, loaded.architecture, name))


def load_row(predictor: Predictor, name: str, architecture_text: str, weights: Any) -> LoadedNetwork:
    """The same for a row of a zoo table."""
    try:
        architecture, values = parse_architecture(architecture_text), np.asarray(weights, np.float32)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{name} is not a row of a zoo table ({error}).") from None
    if values.shape != (architecture.size,):
        raise InputError(f"{name} has {values.size} weights; its architecture has {architecture.size}.")
    return LoadedNetwork(name, admitted(predictor, architecture, name), values)


def admitted(predictor: Predictor, architecture: Architecture, name: str) -> Architecture:
    """The architecture as the predictor runs it: by its zoo's forward pass, and by the caller's factory."""
    zoo = predictor.zoo
    predictor.check_compatible(architecture, name)
    return as_run(zoo.family.as_configured(architecture, zoo.config, name), zoo.forward)


def _batches(networks: Iterable[LoadedNetwork], most: int) -> Iterator[list[LoadedNetwork]]:
    batch = []
    for network in networks:
        batch.append(network)
        if len(batch) == most or sum(each.weights.nbytes for each in batch) >= BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


@torch.no_grad()
@exact_float32()
def score(predictor: Predictor, networks: Iterable[LoadedNetwork]) -> Predictions:
    """The one way from networks to predictions, for Python, the `predict` command and MLflow alike."""
    task, device = predictor.task, predictor.label_mean.device
    raw, familiar, embeddings, last = [predictor.predict([])], [np.empty(0, bool)], [], dict[str, Tensor]()
    with ExitStack() as hooks:
        for layer in predictor.model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda _, given: last.update(input=given[0]))
                )
        # A model with a branch for each symmetry has no one last map for a whole batch.
        for batch in _batches(networks, 1 if isinstance(predictor.model, BySymmetry) else EVAL_BATCH):
            with explained(predictor.method.import_path):
                given = as_read(predictor.model, batch_of(batch).to(device))
                raw.append(predictor.predict([given]))
            familiar.append(
                predictor.familiar(given).cpu().numpy() & np.isfinite(raw[-1].reshape(len(batch), -1)).all(1)
            )
            embeddings.append(
                last.get("input", torch.empty(len(batch), 0)).reshape(len(batch), -1).cpu().numpy()
            )
    found, width = np.concatenate(raw), max((each.shape[1] for each in embeddings), default=0)
    embeddings = [np.pad(each, [(0, 0), (0, width - each.shape[1])]) for each in embeddings]
    return Predictions(
        task.label_values(task.predicted_labels(found)),
        task.probabilities(found),
        np.concatenate(embeddings) if embeddings else np.empty((0, 0), np.float32),
        ~np.concatenate(familiar),
    )
