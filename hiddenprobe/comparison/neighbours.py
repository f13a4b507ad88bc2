"""Each network's nearest others by either witness, found without measuring every pair."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.comparison.members import Member
from hiddenprobe.comparison.similarity import measure
from hiddenprobe.comparison.thresholds import Strangers
from hiddenprobe.comparison.weight_similarity import match_weights, search_sketch

ALL_PAIRS_UP_TO = 64  # networks
NEIGHBOURS = 10
QUERIES_AT_ONCE, PAIRS_AT_ONCE = 256, 2048
MEASURING = "measuring pairs"

# Is told what is being done, how many are done, and of how many if that is known.
Progress = Callable[[str, int, int | None], None]


class Pairs(NamedTuple):
    """Measured pairs of members. A measure is NaN where its witness is missing on either side."""

    first: np.ndarray
    second: np.ndarray
    similarity: np.ndarray  # of the responses, or without them the weights' correlation
    cka: np.ndarray
    unit_correlation: np.ndarray
    kinship: np.ndarray
    output_agreement: np.ndarray
    weight_correlation: np.ndarray
    # What strangers stay below.
    kinship_limit: np.ndarray
    weight_limit: np.ndarray

    @property
    def by_responses(self) -> np.ndarray:
        return self.kinship > self.kinship_limit

    @property
    def by_weights(self) -> np.ndarray:
        return self.weight_correlation > self.weight_limit

    @property
    def closeness(self) -> np.ndarray:
        """The mean of the witnesses that there are."""
        both = np.stack([self.kinship, self.weight_correlation])
        return np.nansum(both, 0) / np.isfinite(both).sum(0).clip(min=1)

    def take(self, rows: np.ndarray) -> "Pairs":
        return Pairs(*(values[rows] for values in self))


def measure_pairs(
    members: Sequence[Member], pairs: np.ndarray, strangers: Strangers, progress: Progress = lambda *_: None
) -> Pairs:
    """Measure (P, 2) pairs of indices. Every measure is symmetric, so a pair and its reverse count as one."""
    distinct, source = np.unique(np.sort(pairs, 1), axis=0, return_inverse=True)
    measures = np.full((len(distinct), len(Pairs._fields) - 2), np.nan)
    for start in range(0, len(distinct), PAIRS_AT_ONCE):
        progress(MEASURING, start, len(distinct))
        sides = [(members[first], members[second]) for first, second in distinct[start:][:PAIRS_AT_ONCE]]
        of_responses = np.stack(measure(*([pair[side].signature for pair in sides] for side in (0, 1))), 1)
        for row, (first, second), own in zip(measures[start:], sides, of_responses, strict=False):
            match = match_weights(first.fingerprint, second.fingerprint)
            if first.has_diverged or second.has_diverged:
                row[:5] = 0 if first.has_run and second.has_run else (0, *[np.nan] * 4)
                continue
            if not np.isnan(match.correlation):
                row[[5, 7]] = match.correlation, strangers.weight_limit(match)
            if first.has_run and second.has_run:
                row[:5], row[6] = own, strangers.kinship_limit(first, second)
            else:
                row[0] = np.nan_to_num(match.correlation)
    return Pairs(pairs[:, 0], pairs[:, 1], *measures[source.ravel()].T)


def sketches_of(members: Sequence[Member]) -> list[Tensor]:
    """Return, for each witness that any member has, (n, size) vectors that are alike for relatives."""
    sketches = []
    if any(member.fingerprint.matrices for member in members):
        sketches.append(torch.from_numpy(np.stack([search_sketch(each.fingerprint) for each in members])))
    if not sketches or any(member.has_responses for member in members):
        sketches.append(torch.stack([member.signature.sketch for member in members]))
    return sketches


def likely_pairs(
    sketches: list[Tensor], queries: np.ndarray, among: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray:
    """Return (P, 2): each of the `queries` with its nearest others `among`, or with all if those are few.

    With `groups`, a number for each member, no two of one group are paired.
    """
    groups = np.arange(len(sketches[0])) if groups is None else groups
    if len(among) <= ALL_PAIRS_UP_TO:
        pairs = np.array([(query, other) for query in queries for other in among], int).reshape(-1, 2)
    else:
        pairs = np.array(list(_nearest(sketches, queries, among, groups)), int).reshape(-1, 2)
    return pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]]


def _nearest(
    sketches: list[Tensor], queries: np.ndarray, among: np.ndarray, groups: np.ndarray
) -> Iterator[tuple[int, int]]:
    """The witnesses take turns to name a neighbour. `among` is a range."""
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        chunk = queries[start : start + QUERIES_AT_ONCE]
        is_own = torch.from_numpy(groups[chunk, None] == groups[among])
        ranked = []
        for sketch in sketches:
            products = (sketch[chunk] @ sketch[among[0] : among[-1] + 1].T).masked_fill_(is_own, -2)
            ranked.append(among[products.topk(NEIGHBOURS).indices.numpy()].tolist())
        for query, *by_witness in zip(chunk.tolist(), *ranked, strict=True):
            others = dict.fromkeys(chain.from_iterable(zip(*by_witness, strict=True)))
            yield from ((query, other) for other in list(others)[:NEIGHBOURS])


def similarity_matrix(members: Sequence[Member], strangers: Strangers) -> np.ndarray:
    """Return (n, n): the similarity of every pair."""
    matrix = np.eye(len(members), dtype=np.float32)
    for index in range(1, len(members)):
        pairs = np.stack([np.full(index, index), np.arange(index)], 1)
        matrix[index, :index] = matrix[:index, index] = measure_pairs(members, pairs, strangers).similarity
    return matrix
