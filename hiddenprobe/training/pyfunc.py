"""The loader that MLflow calls to open a logged predictor. Nothing is pickled."""

import warnings
from typing import Any

import numpy as np

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.formats.zoo_table import ZooRow
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source
from hiddenprobe.predictor.ensemble import Ensemble
from hiddenprobe.predictor.inference import raw_numbers, unfamiliar_warnings


class _PyfuncModel:
    def __init__(self, predictor: Ensemble) -> None:
        self.predictor = predictor

    def predict(self, model_input: Any, params: object = None) -> np.ndarray:
        """Return numbers, or the classes' probabilities, for the rows of a zoo table in a data frame."""
        try:
            columns = [model_input["architecture"], model_input["weights"]]
            if "weights_reference" in model_input:
                columns.append(model_input["weights_reference"])
            rows = list(zip(*columns, strict=True))
        except (LookupError, TypeError, ValueError):
            raise InputError("give a data frame with a zoo table's 'architecture' and 'weights'.") from None
        names = [f"row {number}" for number in range(len(rows))]
        sources = (Source(name, ZooRow(*row)) for name, row in zip(names, rows, strict=True))
        predictions = self.predictor.score(self.predictor.read(sources, ReadingLog(strict=True)))
        for warning in unfamiliar_warnings(predictions, names):
            warnings.warn(warning, stacklevel=2)
        return raw_numbers(predictions)


def _load_pyfunc(path: str) -> _PyfuncModel:
    return _PyfuncModel(Ensemble.load([Location.of(path)], None, None))
