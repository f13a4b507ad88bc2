"""`TrainedPredictor` and `hiddenprobe.load_predictor`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from hiddenprobe.api.arguments import method_name
from hiddenprobe.api.networks import Network, Networks, check_several, sources_of, warn
from hiddenprobe.core.devices import cpu_by_default, usable_device
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.networks.families.module import module_tracing
from hiddenprobe.networks.registry import with_overrides
from hiddenprobe.predictor import saved
from hiddenprobe.predictor.ensemble import Ensemble
from hiddenprobe.predictor.explanation import Explanation
from hiddenprobe.predictor.inference import Predictions, explain, noting_names, unfamiliar_warnings
from hiddenprobe.tasks.task import Scores


class TrainedPredictor:
    """A fitted method that predicts the label of further networks. `fit` and `load_predictor` make one."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._ensemble, self._predictor = ensemble, ensemble.first

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The names of the classes in the order of the probabilities, or None if labels are numbers."""
        task = self._predictor.task
        return task.classes or task.target_names if task.categorical else None

    @property
    def targets(self) -> tuple[str, ...] | None:
        """The name of each column of the predictions, or None if there is one target."""
        return self._predictor.task.target_names

    @property
    def scores(self) -> dict[str, Scores]:
        """The fit's scores, by split and then by metric. One that is undefined is None."""
        return self._ensemble.only("scores").record.model_dump()["scores"]

    @property
    def curve(self) -> list[dict[str, Any]]:
        """The fit's learning curve, with a row for each evaluation."""
        return self._ensemble.only("curve").record.model_dump()["curve"]

    @property
    def probes(self) -> dict[str, np.ndarray]:
        """A copy of the probes by route: "input", and for the transformer zoos "tokens". It may be empty."""
        return {name: route.copy() for name, route in self._ensemble.only("probes").bank().items()}

    def __call__(self, network: Network, **settings: Any) -> Any:
        """Return one network's predicted number or its likeliest class, or for several targets a list.

        Args:
            network: A module, a state dict or a checkpoint's path.
            **settings: Architecture settings, as for `predict`.
        """
        values = self.predict([network], **settings).values
        if len(values) != 1:
            raise InputError(f"{network} holds {len(values):,} networks. For several, call 'predict'.")
        return values[0].tolist()

    @cpu_by_default()
    def predict(self, networks: Networks, **settings: Any) -> Predictions:
        """Return the predictions for several networks, and warn of each that is unfamiliar.

        Args:
            networks: A folder, or any iterable of modules, state dicts and paths.
            **settings: Architecture settings that replace the zoo's. Any that varied in the zoo is required.

        Raises:
            InputError: Naming a network that cannot be read, or that the predictor does not fit.
        """
        check_several(
            networks, "predict takes a folder or a list of networks. For one, call the predictor itself."
        )
        log, names = ReadingLog(strict=True), list[str]()
        predictions = self._ensemble.score(noting_names(self._read(networks, settings, log), names))
        warn(log.warnings() + unfamiliar_warnings(predictions, names))
        return replace(predictions, values=self._predictor.task.typed(predictions.values))

    @cpu_by_default()
    def explain(self, networks: Networks, **settings: Any) -> Explanation:
        """Return how much each layer and each probe moved each network's prediction.

        Args:
            networks: A folder, or any iterable of modules, state dicts and paths.
            **settings: Architecture settings, as for `predict`.

        Raises:
            InputError: As `predict` does, and for a method that has no probes.
        """
        check_several(networks, "explain takes a list of networks, even if there is only one.")
        log = ReadingLog(strict=True)
        explanation = explain(self._ensemble.only("explain"), self._read(networks, settings, log))
        warn(log.warnings())
        return explanation

    def _repr_html_(self) -> str:
        from hiddenprobe.predictor.report import page_of
        from hiddenprobe.reports.pages import in_notebook

        return in_notebook(page_of(self._ensemble.members))

    def _read(
        self, networks: Networks, settings: Mapping[str, Any], log: ReadingLog
    ) -> Iterator[LoadedNetwork]:
        config, fixed = with_overrides(self._predictor.zoo.config, settings, "settings")
        sources = sources_of(networks, config, log)
        return self._ensemble.read((source.with_settings(fixed) for source in sources), log)

    @cpu_by_default()
    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the predictor.

        Args:
            folder: Where to write it. Another predictor there is replaced, and no other file.
        """
        saved.save(self._ensemble.only("save"), Location.of(folder))


def load_predictor(
    folder: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    factory: module_tracing.Factory | str | None = None,
    method: str | type[nn.Module] | None = None,
    device: torch.device | str = "cpu",
) -> TrainedPredictor:
    """Open a saved predictor. Code that the predictor names is never imported, so give your own again.

    Args:
        folder: What `TrainedPredictor.save` or the train stage wrote, or a list of such, to average them.
        factory: For the family "module", the function that builds a network, or its import path.
        method: For a method of your own, its class or its "package.module:Class".
        device: Where to predict.

    Raises:
        InputError: If the folder holds no predictor that this release reads, or its code is not given.
    """
    folders: Sequence[Any] = folder if isinstance(folder, list | tuple) and folder else [folder]
    device, name = usable_device(device), None if factory is None else module_tracing.name_of(factory)
    method = None if method is None else method_name(method)
    return TrainedPredictor(Ensemble.load(list(map(Location.of, folders)), name, method).to(device))
