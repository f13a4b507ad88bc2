"""What is kept of a network's weights: a few kilobytes for each tensor, made in one pass over it."""

import math
import re
import zlib
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from hiddenprobe.networks.architecture import Shape

BLOCK = 48  # the most rows, and columns, that are sampled of a matrix
SKETCH_SIZE = 512  # distances between two checkpoints' layers then have a relative error of about 3%
CHUNK = 2**18  # entries that are worked on at once
# Counters and indices, which some formats store and others do not.
BOOKKEEPING = re.compile(r"(num_batches_tracked|position_ids|token_type_ids|att\w*\.(masked_)?bias)$")
# Tables that strangers share, since they come from a formula.
COMPUTED = re.compile(r"(?i)posit|pos_?(emb|enc)|mask|freq|mel_|window|_cached|(^|\.)(pe|tril|wpe)($|\.)")
STATISTICS = re.compile(r"(running|moving)_(mean|var)")

Layout = tuple[tuple[str, Shape], ...]


class Fingerprint(NamedTuple):
    """A tensor counts as a matrix, whose rows are its first axis and whose columns are its second."""

    tensors: Layout  # their names and shapes
    # For `identity`. One hash for each tensor, which no reordering of its rows or columns changes.
    digests: np.ndarray
    unit_hashes: np.ndarray  # one for each row and each column of each tensor, end to end
    # For `weight_similarity`. The shapes of the sampled matrices, longer side first, and the samples.
    matrices: tuple[Shape, ...]
    samples: np.ndarray  # int8, end to end
    freedoms: np.ndarray  # how many independent numbers each sample counts as
    # For `timeline`. (layers, SKETCH_SIZE): a random projection of each layer's weights.
    layers: tuple[str, ...]
    sketches: np.ndarray
    is_finite: bool

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for _, shape in self.tensors)


def fingerprint_of(tensors: Iterable[tuple[str, np.ndarray]]) -> Fingerprint:
    """Read each tensor once. No two are held at a time."""
    layout, digests, unit_hashes = [], [], []
    samples: list[tuple[Shape, np.ndarray, int]] = []
    sketches: dict[str, np.ndarray] = {}
    is_finite = True
    with np.errstate(all="ignore"):
        for name, stored in tensors:
            if BOOKKEEPING.search(name) or not stored.size:
                continue
            values = _in_torch_layout(name, stored)
            digest, hashes = _hashes(values)
            layout.append((name, values.shape))
            digests.append(digest)
            unit_hashes += hashes
            if COMPUTED.search(name) or stored.dtype == bool:
                continue
            sketch = _sketch(name, values.ravel())
            is_finite = is_finite and bool(np.isfinite(sketch).all() or np.isfinite(values).all())
            if not STATISTICS.search(name):
                sketches[_layer_of(name)] = sketches.get(_layer_of(name), 0) + sketch
            if is_finite and values.ndim > 1:
                samples += _sample(values.reshape(len(values), -1))
    samples.sort(key=lambda sample: sample[0])
    return Fingerprint(
        _shared(tuple(layout)),
        np.array(digests, np.uint64),
        np.concatenate([np.empty(0, np.uint32), *unit_hashes]),
        _shared(tuple(shape for shape, _, _ in samples)),
        np.concatenate([np.empty(0, np.int8), *(sample.ravel() for _, sample, _ in samples)]),
        np.array([freedom for _, _, freedom in samples], np.int32),
        _shared(tuple(sketches)),
        np.array(list(sketches.values()), np.float32).reshape(-1, SKETCH_SIZE),
        is_finite,
    )


@lru_cache(maxsize=1024)
def _shared(value: tuple) -> tuple:
    """Return an equal tuple that is already in memory, since a zoo's networks mostly have the same."""
    return value


def _layer_of(name: str) -> str:
    return re.sub(r"[./](weight|bias|kernel|scale)$", "", name)


def _in_torch_layout(name: str, values: np.ndarray) -> np.ndarray:
    """Keras and Flax call a weight `kernel`, and put its outputs last."""
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], -1)
    if name.endswith("kernel") and values.ndim > 1:
        values = np.moveaxis(values, (-1, -2), (0, 1))
    return np.atleast_1d(values)


def mixed(bits: np.ndarray) -> np.ndarray:
    """Scramble uint64 numbers, so that their sum is a hash of them in any order."""
    bits = (bits + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(32)
    bits *= np.uint64(0xD6E8FEB86659FD93)
    bits ^= bits >> np.uint64(32)
    return bits


def _hashes(values: np.ndarray) -> tuple[int, list[np.ndarray]]:
    """Return a hash of the tensor, which is also its transpose's, and those of its rows and columns."""
    matrix = values.reshape(*(*values.shape, 1)[:2], -1)  # the last axis is a kernel's
    positions = np.arange(matrix.shape[2], dtype=np.uint64) * np.uint64(0xC2B2AE3D27D4EB4F)
    rows, columns = [], np.zeros(matrix.shape[1], np.uint64)
    weighted = columns.copy()  # each column's entries, times the hashes of their rows
    step = max(1, CHUNK // matrix[0].size)
    for start in range(0, len(matrix), step):
        chunk = np.add(matrix[start : start + step], 0.0, dtype=np.float64, order="C")  # -0.0 becomes 0.0
        entries = mixed(chunk.view(np.uint64) + positions).sum(2)
        rows.append(mixed(entries.sum(1)))
        columns += entries.sum(0)
        weighted += rows[-1] @ entries
    columns = mixed(columns)
    return int(weighted @ columns), [np.concatenate(rows).astype(np.uint32), columns.astype(np.uint32)]


def _sketch(name: str, values: np.ndarray) -> np.ndarray:
    """Add up the entries in buckets, with random signs. That keeps lengths and distances."""
    sketch = np.zeros(SKETCH_SIZE, np.float32)
    for start in range(0, len(values), CHUNK):
        chunk = values[start : start + CHUNK]
        offset = zlib.crc32(f"{start} {name}".encode()) % CHUNK
        signed = np.zeros(-(-len(chunk) // SKETCH_SIZE) * SKETCH_SIZE, np.float32)
        signed[: len(chunk)] = chunk * random_signs()[offset : offset + len(chunk)]
        sketch += signed.reshape(-1, SKETCH_SIZE).sum(0)
    return sketch


@cache
def random_signs() -> np.ndarray:
    """Return a table of which each stretch of up to CHUNK serves as another draw."""
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), 2 * CHUNK)


def _sample(matrix: np.ndarray) -> Iterator[tuple[Shape, np.ndarray, int]]:
    """Yield the matrix's shape, a sample and the sample's degrees of freedom, unless it is constant.

    Networks that learn one task share the means of their rows and columns, and a few strong directions. So
    the sample is centred, and all its singular values are set to 1.
    """
    if len(matrix) < matrix.shape[1]:
        matrix = matrix.T
    rows, columns = (_spread_over(side) for side in matrix.shape)
    block = matrix[rows[:, None], columns].astype(np.float64)
    size = np.abs(block).max()
    if len(matrix) == matrix.shape[1]:  # strangers may both be near the identity
        np.fill_diagonal(block, np.median(block))
    block -= block.mean(0)
    if len(columns) > 1:
        block -= block.mean(1, keepdims=True)
    variances, directions = np.linalg.eigh(block.T @ block)
    is_kept = variances > max(1e-8 * variances[-1], (1e-6 * size) ** 2 * block.size)
    if rank := int(is_kept.sum()):
        block = block @ (directions[:, is_kept] / variances[is_kept] ** 0.5) @ directions[:, is_kept].T
        # Few units have few orders, so that strangers who learn the same ones often have them in the same.
        freedom = min((len(rows) - 1) * rank, 2 * (rank + (len(columns) > 1)) ** 2)
        yield matrix.shape, np.rint(block * (127 / np.abs(block).max())).astype(np.int8), freedom


@lru_cache(maxsize=1024)
def _spread_over(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).choice(count, min(count, BLOCK), replace=False))
