"""The base of the models that read weights."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from hiddenprobe.methods.base import Batch, Model
from hiddenprobe.methods.plain import PlainModel
from hiddenprobe.methods.weights.inputs import observing
from hiddenprobe.networks.architecture import Architecture


class WeightModel(Model):
    """A model that reads weights through views, such as `Spaces` or `Graphs`.

    It fits the networks that all of its views fit. Its `Standardise` layers take their scales from the train
    split.
    """

    @cached_property
    def _views(self) -> list[Any]:
        return [part for part in self.modules() if part is not self and hasattr(part, "check_compatible")]

    def check_compatible(self, architecture: Architecture) -> None:
        for view in self._views:
            view.check_compatible(architecture)

    def calibrate(self, batches: Iterable[Batch]) -> None:
        with observing(self.eval()) as layers:
            if layers:
                for batch in batches:
                    self(batch)


class PlainWeightModel(PlainModel, WeightModel):
    """A user's module that reads weights."""
