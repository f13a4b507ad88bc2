"""Probes for a graph with several inputs, or with integers among them."""

import math
from collections.abc import Sequence

import numpy as np

from hiddenprobe.core.errors import InputError
from hiddenprobe.networks.families.onnx.architecture import GraphInput


def draw_probes(
    inputs: Sequence[GraphInput], count: int, rng: np.random.Generator, input_range: tuple[float, float]
) -> np.ndarray:
    """Return (count, numbers). Float32 holds the integers of any vocabulary exactly."""
    parts = []
    for each in (each for each in inputs if each.role == "probe"):
        size = count, math.prod(each.shape)
        parts.append(
            rng.integers(each.vocabulary, size=size) if each.vocabulary else rng.uniform(*input_range, size)
        )
    return np.concatenate(parts, 1, dtype=np.float32)


def check_integers(inputs: Sequence[GraphInput], probes: np.ndarray) -> None:
    rest = probes.reshape(len(probes), -1)
    for each in inputs:
        part, rest = np.split(rest, [math.prod(each.shape)], 1)
        if each.vocabulary and (part != part.round()).any():
            raise InputError(f"the input '{each.name:.60}' takes whole numbers, and the probes have others.")
