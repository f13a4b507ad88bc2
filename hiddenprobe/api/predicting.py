import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.api.reading import Loaded, Network, batch_of, check_several, name_of, read
from hiddenprobe.devices import exact_float32, usable_device
from hiddenprobe.errors import InputError, explained
from hiddenprobe.methods.weights.space import BySymmetry
from hiddenprobe.networks import templates
from hiddenprobe.networks.architectures import Architecture, Module, parse_architecture
from hiddenprobe.settings import parse
from hiddenprobe.storage import Location
from hiddenprobe.training import saved
from hiddenprobe.training.familiar import as_read
from hiddenprobe.training.loop import EVAL_BATCH
from hiddenprobe.training.predictor import Predictor
from hiddenprobe.zoo.files.states import BATCH_BYTES
from hiddenprobe.zoo.folder.blueprint import Blueprint

UNFAMILIAR = "lies far outside the networks that the predictor was trained on"
OVERFLOWS = "its responses to the probes overflow"


@dataclass(frozen=True)
class Predictions:
    """A row for each network."""

    values: np.ndarray  # numbers, or the names of classes
    probabilities: np.ndarray | None  # (n, classes)
    embeddings: np.ndarray  # (n, width): what the predictor's last linear map is given
    unfamiliar: np.ndarray  # whether it lies far outside those trained on


class TrainedPredictor:
    """Made by `load_predictor` or `fit`. Keyword arguments of its calls are architecture settings."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    @property
    def classes(self) -> tuple[str, ...] | None:
        return self._predictor.zoo.classes

    @property
    def probes(self) -> dict[str, np.ndarray]:
        """By route: "input", and for the transformer zoos "tokens"."""
        return {name: route.copy() for name, route in self._predictor.bank().items()}

    def __call__(self, network: Network, **settings: Any) -> float | str:
        """The predicted number, or the likeliest class."""
        return self.predict([network], **settings).values[0].item()

    def predict(self, networks: Iterable[Network], **settings: Any) -> Predictions:
        check_several(networks, "predict takes a list of networks. For one, call the predictor itself.")
        names: list[str] = []

        def loaded() -> Iterator[Loaded]:
            for place, network in enumerate(networks):
                names.append(name_of(network, place))
                yield load_for(self._predictor, network, names[-1], settings)

        predictions = score(self._predictor, loaded())
        warn_of_odd_networks(predictions, names)
        return predictions

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the predictor. It replaces another predictor in that folder, and no other file."""
        saved.save(self._predictor, Location.of(folder))


def load_predictor(
    folder: str | os.PathLike[str],
    *,
    factory: templates.Factory | str | None = None,
    method: str | None = None,
    device: torch.device | str = "cpu",
) -> TrainedPredictor:
    """Open a saved predictor. One that was trained with your own `factory` or `method` needs it again."""
    if method is not None and not isinstance(method, str):
        raise InputError(f"method: expected 'module:Class', not {method!r:.60}.")
    device, name = usable_device(device), None if factory is None else templates.name_of(factory)
    return TrainedPredictor(saved.load(Location.of(folder), name, method).to(device))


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


def load_for(predictor: Predictor, network: Network, name: str, settings: Mapping[str, Any]) -> Loaded:
    """Read a network as the predictor's zoo was read, and refuse one that it does not fit."""
    zoo = predictor.zoo
    # A frequency is asked for later, and only of a network that has sines.
    if unsaid := [key for key in zoo.varying if key not in (*settings, "frequency")]:
        raise InputError(
            f"{name}: the predictor's zoo had more than one {unsaid[0]}, and weights do not say it. "
            f"Give the setting '{unsaid[0]}'."
        )
    loaded = read(network, name, parse(Blueprint, zoo.shared).changed(settings, name))
    return loaded._replace(architecture=admitted(predictor, loaded.architecture, name))


def load_row(predictor: Predictor, name: str, architecture_text: str, weights: Any) -> Loaded:
    """The same for a row of a zoo table."""
    try:
        architecture, values = parse_architecture(architecture_text), np.asarray(weights, np.float32)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{name} is not a row of a zoo table ({error}).") from None
    if values.shape != (architecture.size,):
        raise InputError(f"{name} has {values.size} weights; its architecture has {architecture.size}.")
    return Loaded(name, admitted(predictor, architecture, name), values)


def admitted(predictor: Predictor, architecture: Architecture, name: str) -> Architecture:
    """The architecture as the predictor runs it: by its zoo's forward pass, and by the caller's factory."""
    zoo = predictor.zoo
    predictor.admit(architecture, name)
    if isinstance(architecture, Module):
        layers = tuple(zoo.shared["layers"]) if "layers" in zoo.shared else None
        made = templates.describe(
            zoo.shared["factory"], architecture.arguments, architecture.input_shape, layers
        )
        if made.state != architecture.state:
            raise InputError(f"{name} has other tensors than {made.factory} makes.")
        return made
    return architecture.as_probegen_runs_it() if zoo.forward == "probegen" else architecture


def _batches(networks: Iterable[Loaded], most: int) -> Iterator[list[Loaded]]:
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
def score(predictor: Predictor, networks: Iterable[Loaded]) -> Predictions:
    """The one way from networks to predictions, for Python, the `predict` command and MLflow alike."""
    zoo, device = predictor.zoo, predictor.label_mean.device
    raw, familiar, embeddings, last = [predictor.predict([])], [np.empty(0, bool)], [], dict[str, Tensor]()
    with ExitStack() as hooks:
        for layer in predictor.model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda _, given: last.update(input=given[0]))
                )
        # A model with a branch for each symmetry has no one last map for a whole batch.
        for batch in _batches(networks, 1 if isinstance(predictor.model, BySymmetry) else EVAL_BATCH):
            with explained(predictor.method.users_own):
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
        np.array(zoo.classes)[found.argmax(1)] if zoo.classes else found,
        found if zoo.classes else None,
        np.concatenate(embeddings) if embeddings else np.empty((0, 0), np.float32),
        ~np.concatenate(familiar),
    )
