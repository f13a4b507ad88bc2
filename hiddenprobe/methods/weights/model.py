"""The base of the models that read weights."""

from collections.abc import Iterable

from hiddenprobe.methods.base import Batch, Model
from hiddenprobe.methods.weights.inputs import observing


class WeightModel(Model):
    """A model whose `Standardise` layers take their scales from the train split."""

    def calibrate(self, batches: Iterable[Batch]) -> None:
        with observing(self.eval()) as layers:
            if layers:
                for batch in batches:
                    self(batch)
