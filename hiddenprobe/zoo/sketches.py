"""A few numbers for each network, whose distances are about those between the networks' weights."""

import math
import zlib
from collections.abc import Iterator
from functools import cache, lru_cache

import numpy as np

from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.registry import get_family

SKETCH_SIZE = 64  # distances then have a relative error of about 9%
MAX_SAMPLED = 2048  # entries of one tensor
PROJECTIONS = 8192


def sketch_of(network: LoadedNetwork) -> np.ndarray:
    """Return a random projection of the weights. Networks of other shapes come out at right angles to it.

    Each tensor is brought to entries of size 1 first, so that no running variance or step count outweighs the
    rest. Those of a model with a base are its changes.
    """
    sketch, entries = np.zeros(SKETCH_SIZE), 0
    for slot, shape, sample in _samples(network):
        values, count = sample.astype(np.float64), math.prod(shape)
        if length := np.linalg.norm(values):
            start = zlib.crc32(repr((slot, shape)).encode()) % PROJECTIONS
            sketch += count**0.5 / length * values @ _projection()[start : start + len(values)]
            entries += count
    return (sketch / (SKETCH_SIZE * max(1, entries)) ** 0.5).astype(np.float32)


def _samples(network: LoadedNetwork) -> Iterator[tuple[int, Shape, np.ndarray]]:
    architecture = network.architecture
    if network.reference:
        tensors = get_family(architecture.family).own_tensors(architecture, network.reference)
        for slot, tensor in tensors:
            yield slot, tuple(tensor.shape), tensor.flatten()[_sampled(tensor.numel())].float().numpy()
        return
    start = 0
    for slot, shape in enumerate(architecture.tensors().values()):
        count = math.prod(shape)
        yield slot, tuple(shape), network.weights[start + _sampled(count)]
        start += count


@lru_cache(maxsize=1024)
def _sampled(count: int) -> np.ndarray:
    if count <= MAX_SAMPLED:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, MAX_SAMPLED, replace=False))


@cache
def _projection() -> np.ndarray:
    """Return a table of which each stretch of rows serves as another random matrix."""
    return np.random.default_rng(0).standard_normal((PROJECTIONS + MAX_SAMPLED, SKETCH_SIZE))
