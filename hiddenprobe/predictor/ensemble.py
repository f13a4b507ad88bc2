"""One predictor, or several whose predictions are averaged."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.batches import batched
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.read import PredictorRules, checked_against, read_networks, usable
from hiddenprobe.io.sources import Source
from hiddenprobe.kernels.batch_sizes import MAX_GPU_BATCH
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.registry import as_run
from hiddenprobe.predictor import inference, saved
from hiddenprobe.predictor.inference import Predictions
from hiddenprobe.predictor.model import Predictor


class Ensemble:
    """Predictors of one target. A network is read once, as the first reads it, and must fit them all."""

    def __init__(self, members: Sequence[Predictor]) -> None:
        self.members, self.first = members, members[0]

    @classmethod
    def load(cls, folders: Sequence[Location], factory: str | None, method: str | None) -> "Ensemble":
        members = [saved.load(folder, factory, method) for folder in folders]
        for (folder, member), (other_folder, other) in combinations(zip(folders, members, strict=True), 2):
            if difference := _difference(member, other):
                raise InputError(
                    f"the predictors {folder} and {other_folder} cannot be averaged: {difference}."
                )
        return cls(members)

    def to(self, device: Any) -> "Ensemble":
        return Ensemble([member.to(device) for member in self.members])

    def only(self, action: str) -> Predictor:
        """Return the one predictor, for an `action` that several have no meaning for."""
        if len(self.members) > 1:
            raise InputError(f"{action} takes one predictor, and {len(self.members)} were given.")
        return self.first

    def read(self, sources: Iterable[Source], log: ReadingLog) -> Iterator[LoadedNetwork]:
        """Read networks as the zoo's were read. The log is told of any that the predictors do not fit."""
        zoo = self.first.zoo
        results = read_networks(sources, zoo.config, rules=PredictorRules(zoo.varying, self._adapt))
        for member in self.members:
            results = map(partial(checked_against, member.bank()), results)
        return usable(results, log)

    def _adapt(self, architecture: Architecture, name: str) -> Architecture:
        """Check the architecture, and return it with the zoo's forward pass and the caller's factory."""
        zoo = self.first.zoo
        for member in self.members:
            member.check_compatible(architecture, name)
        return as_run(zoo.family.as_configured(architecture, zoo.config, zoo.architecture, name), zoo.forward)

    def score(self, networks: Iterable[LoadedNetwork]) -> Predictions:
        """Average the members' numbers, probabilities and intervals, and join their embeddings."""
        if len(self.members) == 1:
            return inference.score(self.first, networks)
        by_member = [[inference.score(member, [])] for member in self.members]
        for batch in batched(networks, MAX_GPU_BATCH):
            for member, batches in zip(self.members, by_member, strict=True):
                batches.append(inference.score(member, batch))

        def mean(field: str) -> Any:
            if any(getattr(batches[0], field) is None for batches in by_member):
                return None
            return np.mean(
                [np.concatenate([getattr(part, field) for part in parts]) for parts in by_member], 0
            )

        task = self.first.task
        numbers = mean("probabilities" if task.categorical else "values")
        embeddings = [
            inference.concatenate_padded([part.embeddings for part in parts]) for parts in by_member
        ]
        return Predictions(
            task.label_values(task.predicted_labels(numbers)),
            task.probabilities(numbers),
            np.concatenate(embeddings, 1),
            mean("unfamiliar") > 0,
            mean("low"),
            mean("high"),
        )


def _difference(first: Predictor, other: Predictor) -> str | None:
    targets = {predictor.record.target for predictor in (first, other)} - {None}
    if first.task != other.task or len(targets) > 1:
        return "they predict different targets"
    is_named = all(each.record.target for each in (first, other)) or all(
        each.zoo.label_range for each in (first, other)
    )
    if not is_named and not _have_like_labels(first, other):
        return (
            "their labels differ too much to be one quantity. If they are, give `fit` each as a column of "
            "a data frame, under one name"
        )
    first_reads, other_reads = (
        (zoo.shared, zoo.varying, zoo.forward, zoo.architecture.model_dump(include={"tap_rules", "rules"}))
        for zoo in (first.zoo, other.zoo)
    )
    return "their zoos were read with different settings" if first_reads != other_reads else None


def _have_like_labels(first: Predictor, other: Predictor) -> bool:
    """Return whether the means and the spreads of their labels are alike, as far as they are known."""
    if not first.record.label_moments or not other.record.label_moments:
        return True
    (mean, std), (other_mean, other_std) = first.record.label_moments, other.record.label_moments
    return abs(mean - other_mean) <= min(std, other_std) and max(std, other_std) <= 2 * min(std, other_std)
