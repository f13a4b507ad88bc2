"""The labelled images that builders train on."""

from dataclasses import dataclass
from functools import cache

import numpy as np


@dataclass(frozen=True)
class Data:
    """(n, channels, height, width) float32 images in [0, 1], and class indices."""

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray

    @property
    def classes(self) -> int:
        return int(max(self.y_train.max(), self.y_test.max())) + 1


@cache
def digits() -> Data:
    """The 1,797 handwritten 8x8 digits that ship with scikit-learn, 600 of them held out."""
    from sklearn.datasets import load_digits

    source = load_digits()
    order = np.random.default_rng(0).permutation(len(source.target))
    images, labels = (source.images[order, None] / 16).astype(np.float32), source.target[order]
    return Data(images[600:], labels[600:], images[:600], labels[:600])
