"""`TrainedPredictor` and `hiddenprobe.load_predictor`."""

import os
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from hiddenprobe.core.devices import usable_device
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.loading import grouped_remarks
from hiddenprobe.io.networks import LoadedNetwork, Network, check_several, name_of
from hiddenprobe.networks.families.module import module_tracing
from hiddenprobe.predictor import saved
from hiddenprobe.predictor.inference import Predictions, load_for, score, warn_of_odd_networks
from hiddenprobe.predictor.model import Predictor


class TrainedPredictor:
    """A fitted method that predicts the label of further networks. `fit` and `load_predictor` make one."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The names of the classes in the order of the probabilities, or None if the label is a number."""
        return self._predictor.zoo.classes

    @property
    def probes(self) -> dict[str, np.ndarray]:
        """A copy of the probes by route: "input", and for the transformer zoos "tokens". It may be empty."""
        return {name: route.copy() for name, route in self._predictor.bank().items()}

    def __call__(self, network: Network, **settings: Any) -> float | str:
        """Return one network's predicted number, or its likeliest class.

        Args:
            network: A module, a state dict or a checkpoint's path.
            **settings: Architecture settings, as for `predict`.
        """
        return self.predict([network], **settings).values[0].item()

    def predict(self, networks: Iterable[Network], **settings: Any) -> Predictions:
        """Return the predictions for several networks, and warn of each that is unfamiliar.

        Args:
            networks: Modules, state dicts or checkpoints' paths, from any iterable.
            **settings: Architecture settings that replace the zoo's. Any that varied in the zoo is required.

        Raises:
            InputError: Naming a network that cannot be read, or that the predictor does not fit.
        """
        check_several(networks, "predict takes a list of networks. For one, call the predictor itself.")
        names: list[str] = []
        remarks: list[tuple[str, ...]] = []

        def loaded() -> Iterator[LoadedNetwork]:
            for index, network in enumerate(networks):
                names.append(name_of(network, index))
                loaded_network = load_for(self._predictor, network, names[-1], settings)
                remarks.append(loaded_network.remarks)
                yield loaded_network

        predictions = score(self._predictor, loaded())
        for warning in grouped_remarks(zip(names, remarks, strict=True)):
            warnings.warn(warning, stacklevel=2)
        warn_of_odd_networks(predictions, names)
        return predictions

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the predictor.

        Args:
            folder: Where to write it. Another predictor there is replaced, and no other file.
        """
        saved.save(self._predictor, Location.of(folder))


def load_predictor(
    folder: str | os.PathLike[str],
    *,
    factory: module_tracing.Factory | str | None = None,
    method: str | None = None,
    device: torch.device | str = "cpu",
) -> TrainedPredictor:
    """Open a saved predictor. Code that the predictor names is never imported, so give your own again.

    Args:
        folder: What `TrainedPredictor.save` or the train stage wrote.
        factory: For the family "module", the function that builds a network, or its import path.
        method: For a method of your own, its "package.module:Class".
        device: Where to predict.

    Raises:
        InputError: If the folder holds no predictor that this release reads, or its code is not given.
    """
    if method is not None and not isinstance(method, str):
        raise InputError(f"method: expected 'module:Class', not {method!r:.60}.")
    device, name = usable_device(device), None if factory is None else module_tracing.name_of(factory)
    return TrainedPredictor(saved.load(Location.of(folder), name, method).to(device))
