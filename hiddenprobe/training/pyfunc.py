"""The loader that MLflow calls to open a logged predictor. Nothing is pickled."""

from typing import Any

import numpy as np

from hiddenprobe.errors import InputError
from hiddenprobe.networks.batch import Networks
from hiddenprobe.networks.layout import layout_of
from hiddenprobe.storage import Location
from hiddenprobe.training import saved
from hiddenprobe.training.loop import EVAL_BATCH
from hiddenprobe.training.predictor import Predictor


class _Model:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    def predict(self, model_input: Any, params: object = None) -> np.ndarray:
        """Predict for rows of a zoo table: a data frame with its `architecture` and `weights` columns."""
        layouts = [layout_of(text) for text in model_input["architecture"]]
        weights = [np.asarray(row, np.float32) for row in model_input["weights"]]
        for row, (layout, values) in enumerate(zip(layouts, weights, strict=True)):
            self.predictor.admit(layout.architecture, f"row {row}")
            if values.shape != (layout.starts[-1],):
                raise InputError(
                    f"row {row} has {values.size} weights; its architecture has {layout.starts[-1]}."
                )
        starts = range(0, len(layouts), EVAL_BATCH)
        return self.predictor.predict(
            Networks.of(layouts[start : start + EVAL_BATCH], weights[start : start + EVAL_BATCH])
            for start in starts
        )


def _load_pyfunc(path: str) -> _Model:
    return _Model(saved.load(Location.of(path)))
