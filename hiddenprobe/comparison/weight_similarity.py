"""How closely two networks' weights agree. Matrices are matched by shape and content, never by name."""

import math
import zlib
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from hiddenprobe.comparison.fingerprints import BLOCK, CHUNK, Fingerprint, random_signs
from hiddenprobe.networks.architecture import Shape

SKETCH_SIZE = 1024


class WeightMatch(NamedTuple):
    correlation: float  # the mean over the smaller network's matrices, with 0 for one without a counterpart
    share: float  # of that mean, which the matched matrices make up
    freedom: float  # of their samples
    log_choices: float  # the logarithm of the number of ways in which they could have been matched


NO_MATCH = WeightMatch(math.nan, 0, 0, 0)


class SampleStack(NamedTuple):
    """Where the samples of one shape of matrix lie in a fingerprint."""

    matrices: slice
    entries: slice
    shape: Shape  # (matrices, rows, columns)


def match_weights(first: Fingerprint, second: Fingerprint) -> WeightMatch:
    """Pair the matrices of each shape so that they correlate best."""
    if not (first.matrices and second.matrices and first.is_finite and second.is_finite):
        return NO_MATCH
    total = freedom = log_choices = 0.0
    their_stacks = _stacks(second.matrices)
    for shape, own in _stacks(first.matrices).items():
        if not (theirs := their_stacks.get(shape)):
            continue
        own_samples, their_samples = _unit_samples(first, own), _unit_samples(second, theirs)
        correlations = _products(own_samples, their_samples)
        is_square = shape[0] == shape[1]
        if is_square:  # the others were turned so that their longer side is first
            correlations = np.maximum(correlations, _products(own_samples, their_samples.swapaxes(1, 2)))
        rows, columns = linear_sum_assignment(correlations, maximize=True)
        freedoms = np.minimum(first.freedoms[own.matrices][rows], second.freedoms[theirs.matrices][columns])
        total += correlations[rows, columns] @ freedoms
        freedom += freedoms.sum()
        log_choices += math.log(math.perm(max(correlations.shape), len(rows)) << len(rows) * is_square)
    whole = float(min(first.freedoms.sum(), second.freedoms.sum()))
    # Strangers that are one linear layer each converge to the same weights.
    is_linear = min(len(first.matrices), len(second.matrices)) == 1
    return WeightMatch(
        float(np.clip(total / whole, 0, 1)),
        freedom / whole,
        min(freedom, 2) if is_linear else freedom,
        log_choices,
    )


def search_sketch(fingerprint: Fingerprint) -> np.ndarray:
    """Return a vector whose inner product with another network's is high if they have matrices in common."""
    sketch = np.zeros(SKETCH_SIZE, np.float32)
    for shape, samples in _weighted_sums(fingerprint):
        entries = (samples + samples.T if shape[0] == shape[1] else samples).ravel()
        offset = zlib.crc32(repr(shape).encode()) % CHUNK
        buckets = (offset + np.arange(len(entries))) % SKETCH_SIZE
        sketch += np.bincount(buckets, entries * random_signs()[offset : offset + len(entries)], SKETCH_SIZE)
    return sketch / max(1e-30, float(np.linalg.norm(sketch)))


def _weighted_sums(fingerprint: Fingerprint) -> Iterator[tuple[Shape, np.ndarray]]:
    for shape, stack in _stacks(fingerprint.matrices).items():
        weights = fingerprint.freedoms[stack.matrices] ** 0.5
        yield shape, (weights[:, None, None] * _unit_samples(fingerprint, stack)).sum(0)


def _unit_samples(fingerprint: Fingerprint, stack: SampleStack) -> np.ndarray:
    samples = fingerprint.samples[stack.entries].reshape(stack.shape).astype(np.float32)
    return samples / np.sqrt(np.einsum("mrc,mrc->m", samples, samples))[:, None, None]


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first.reshape(len(first), -1) @ second.reshape(len(second), -1).T


@lru_cache(maxsize=4096)
def _stacks(matrices: tuple[Shape, ...]) -> dict[Shape, SampleStack]:
    stacks, matrix, entry = {}, 0, 0
    for shape, alike in groupby(matrices):
        stacked = len(list(alike)), *(min(side, BLOCK) for side in shape)
        stacks[shape] = SampleStack(
            slice(matrix, matrix + stacked[0]), slice(entry, entry + math.prod(stacked)), stacked
        )
        matrix, entry = matrix + stacked[0], entry + math.prod(stacked)
    return stacks
