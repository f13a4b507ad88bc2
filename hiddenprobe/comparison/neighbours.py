"""Each network's nearest others, found without measuring every pair."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from hiddenprobe.comparison.signatures import Signature
from hiddenprobe.comparison.similarity import Measures, measure

ALL_PAIRS_UP_TO = 64  # networks
NEIGHBOURS = 10
QUERIES_AT_ONCE = 256


class Pairs(NamedTuple):
    """Measured pairs, in order of `first`, and for each of those from the most similar `second` down."""

    first: np.ndarray
    second: np.ndarray
    measures: Measures

    def where(self, is_kept: np.ndarray) -> "Pairs":
        return Pairs(
            self.first[is_kept],
            self.second[is_kept],
            Measures(*(values[is_kept] for values in self.measures)),
        )

    def by_first(self) -> Iterator[tuple[int, slice]]:
        """Yield each network that has pairs, and where they lie."""
        networks, starts, counts = np.unique(self.first, return_index=True, return_counts=True)
        for network, start, count in zip(networks.tolist(), starts, counts, strict=True):
            yield network, slice(start, start + count)


def nearest_pairs(networks: Sequence[Signature], among: Sequence[Signature] | None = None) -> Pairs:
    """Pair each network with its nearest `among`, or else with its nearest other `networks`."""
    others = networks if among is None else among
    candidates = [(index, other) for index, row in enumerate(_candidates(networks, others)) for other in row]
    pairs = distinct = np.array(candidates, int).reshape(-1, 2)
    source = np.arange(len(pairs))
    if among is None:  # the measures are symmetric, so two that choose each other are measured once
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        distinct, source = np.unique(np.sort(pairs, 1), axis=0, return_inverse=True)
    measures = np.stack(
        measure([networks[row] for row in distinct[:, 0]], [others[row] for row in distinct[:, 1]])
    )[:, source.ravel()]
    order = np.lexsort([-measures[0], pairs[:, 0]])
    return Pairs(pairs[order, 0], pairs[order, 1], Measures(*measures[:, order]))


def _candidates(networks: Sequence[Signature], others: Sequence[Signature]) -> Iterator[np.ndarray]:
    if not others:
        return
    if len(others) <= ALL_PAIRS_UP_TO:
        yield from [np.arange(len(others))] * len(networks)
        return
    sketches = torch.stack([other.sketch for other in others])
    for start in range(0, len(networks), QUERIES_AT_ONCE):
        queries = torch.stack([network.sketch for network in networks[start : start + QUERIES_AT_ONCE]])
        yield from (queries @ sketches.T).topk(NEIGHBOURS + (others is networks)).indices.numpy()


def similarity_matrix(networks: Sequence[Signature]) -> np.ndarray:
    """Return (n, n): the similarity of every pair."""
    matrix = np.eye(len(networks), dtype=np.float32)
    for index, network in enumerate(networks):
        matrix[index, :index] = matrix[:index, index] = measure(
            [network] * index, networks[:index]
        ).similarity
    return matrix
