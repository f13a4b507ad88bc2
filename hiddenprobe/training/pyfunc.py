"""The loader that MLflow calls to open a logged predictor. Nothing is pickled."""

from typing import Any

import numpy as np

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.predictor import saved
from hiddenprobe.predictor.inference import load_row, raw_numbers, score, warn_of_odd_networks
from hiddenprobe.predictor.model import Predictor


class _PyfuncModel:
    def __init__(self, predictor: Predictor) -> None:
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
        networks = (load_row(self.predictor, name, *row) for name, row in zip(names, rows, strict=True))
        predictions = score(self.predictor, networks)
        warn_of_odd_networks(predictions, names)
        return raw_numbers(predictions)


def _load_pyfunc(path: str) -> _PyfuncModel:
    return _PyfuncModel(saved.load(Location.of(path)))
