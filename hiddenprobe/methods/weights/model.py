"""The base of the models that read weights."""

from collections.abc import Iterable
from typing import Any, cast

from hiddenprobe.methods.base import Batch, Model
from hiddenprobe.methods.plain import PlainModel
from hiddenprobe.methods.weights.inputs import observing
from hiddenprobe.networks.architecture import Architecture


class WeightModel(Model):
    """A model whose `Standardise` layers take their scales from the train split."""

    def calibrate(self, batches: Iterable[Batch]) -> None:
        with observing(self.eval()) as layers:
            if layers:
                for batch in batches:
                    self(batch)


class PlainWeightModel(PlainModel, WeightModel):
    """A user's module that reads weights. It fits the networks that all of its views fit."""

    def check_compatible(self, architecture: Architecture) -> None:
        for part in self.module.modules():
            if hasattr(part, "check_compatible"):
                cast(Any, part).check_compatible(architecture)
