import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from hiddenprobe.core.devices import usable_device
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.networks import LoadedNetwork, Network, check_several, name_of
from hiddenprobe.networks.families.module import module_tracing
from hiddenprobe.predictor import saved
from hiddenprobe.predictor.inference import Predictions, load_for, score, warn_of_odd_networks
from hiddenprobe.predictor.model import Predictor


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

        def loaded() -> Iterator[LoadedNetwork]:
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
    factory: module_tracing.Factory | str | None = None,
    method: str | None = None,
    device: torch.device | str = "cpu",
) -> TrainedPredictor:
    """Open a saved predictor. One that was trained with your own `factory` or `method` needs it again."""
    if method is not None and not isinstance(method, str):
        raise InputError(f"method: expected 'module:Class', not {method!r:.60}.")
    device, name = usable_device(device), None if factory is None else module_tracing.name_of(factory)
    return TrainedPredictor(saved.load(Location.of(folder), name, method).to(device))
