"""How far each network lies from the rest of its zoo, and where. A family counts as much as one network."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.comparison.members import Member
from hiddenprobe.comparison.signatures import LayerSignature, Signature
from hiddenprobe.networks.architecture_table import grouped
from hiddenprobe.zoo.near_copies import near_copies

ODD, DIVERGED = 5.0, 1000.0  # the score above which a network is reported, and the highest
# Zoos of near copies vary very little. Differences below these are never odd.
MIN_SPREAD, MIN_LOG_SCALE_SPREAD = 0.03, 0.25
MIN_FAMILIES = 3  # with fewer, there is no majority


class Outliers(NamedTuple):
    scores: np.ndarray  # NaN for a network that did not run
    # What sets each network apart: a layer, "output", "output scale" or "not finite".
    layers: list[str | None]


def find_outliers(members: Sequence[Member], family: np.ndarray) -> Outliers:
    """Score each network by its worst layer or output, in robust standard deviations from the median."""
    scores = np.array([DIVERGED if member.has_diverged else np.nan for member in members])
    layers: list[str | None] = ["not finite" if member.has_diverged else None for member in members]
    finite = [row for row, member in enumerate(members) if member.has_responses]
    if not finite:
        return Outliers(scores, layers)
    healthy = [members[row].signature for row in finite]
    groups = _voters([members[row] for row in finite], family[finite])
    votes = 1 / np.bincount(groups)[groups]
    depth = int(np.bincount([len(network.layers) for network in healthy], votes).argmax())
    deviations = []
    for position in range(depth):
        at_position = [network.layers[_layer_at(position, depth, network)] for network in healthy]
        deviations.append(-_deviation(_mean_cka(at_position, groups), votes, MIN_SPREAD))
    agreement = np.zeros(len(healthy))
    for rows in grouped(range(len(healthy)), lambda row: healthy[row].output.shape).values():
        of_shape = _mean_agreement([healthy[row] for row in rows], groups[rows])
        agreement[rows] = -_deviation(of_shape, votes[rows], MIN_SPREAD)
    sizes = np.array([float(network.output.double().square().mean().sqrt()) for network in healthy])
    scale = np.abs(_deviation(np.log(sizes + 1e-30), votes, MIN_LOG_SCALE_SPREAD))
    for row, network, of_network in zip(
        finite, healthy, np.stack([*deviations, agreement, scale], 1), strict=True
    ):
        names = [network.layer_names[_layer_at(position, depth, network)] for position in range(depth)]
        scores[row] = min(max(0.0, of_network.max()), DIVERGED - 1)
        # A change spreads to the layers after it, so the first that stands out is named.
        first = np.flatnonzero(of_network >= min(of_network.max(), max(ODD, of_network.max() / 4)))[0]
        layers[row] = [*names, "output", "output scale"][first]
    return Outliers(scores, layers)


def _voters(members: Sequence[Member], family: np.ndarray) -> np.ndarray:
    """Return a number for each network, which those share that count once together.

    Runs of one seed, or fine-tunes of one base, are all one family. Then each run counts once, and if there
    is only one, each checkpoint.
    """
    count = len(members)
    groups = np.unique(np.where(family < 0, count + np.arange(count), family), return_inverse=True)[1]
    if groups.max() + 1 >= MIN_FAMILIES:
        return groups
    for group in range(groups.max() + 1):
        rows = np.flatnonzero(groups == group)
        groups[rows] = groups.max() + 1 + _runs([members[row] for row in rows.tolist()])
    groups = np.unique(groups, return_inverse=True)[1]
    return groups if groups.any() else np.arange(count)


def _runs(relatives: Sequence[Member]) -> np.ndarray:
    if all(member.origin.run for member in relatives):
        return np.unique([str(member.origin.run) for member in relatives], return_inverse=True)[1]
    sketches = np.stack([member.fingerprint.sketches.sum(0) for member in relatives])
    distinct, copy_of = np.unique(sketches, axis=0, return_inverse=True)
    return near_copies(distinct, np.zeros(len(distinct), int))[copy_of.ravel()]


def _layer_at(position: int, depth: int, network: Signature) -> int:
    """Return the network's layer that lies as far along as `position` does in `depth` layers."""
    return int((position + 0.5) / depth * len(network.layers))


def _mean_cka(layers: Sequence[LayerSignature], groups: np.ndarray) -> np.ndarray:
    """Return each layer's mean debiased CKA with the other groups. No pair is formed.

    CKA is an inner product of centred Gram matrices, so each layer is held against their sum.
    """
    count = len(layers[0].diagonal)

    def unit_gram(row: int) -> Tensor:
        units = layers[row].units.float()
        return (units.T @ units).fill_diagonal_(0) / max(float(layers[row].own_hsic), 1e-6) ** 0.5

    def centred(gram: Tensor) -> Tensor:
        means = gram.sum(0) / (count - 2)
        means -= means.sum() / (2 * (count - 1))
        return (gram - means - means[:, None]).fill_diagonal_(0)

    return _mean_product(unit_gram, groups, centred)


def _mean_agreement(networks: Sequence[Signature], groups: np.ndarray) -> np.ndarray:
    """Return the mean correlation of each network's outputs with those of the other groups."""
    return _mean_product(lambda row: networks[row].output_change, groups, lambda vector: vector)


def _mean_product(
    tensor_of: Callable[[int], Tensor], groups: np.ndarray, centred: Callable[[Tensor], Tensor]
) -> np.ndarray:
    """Return the inner product of each row's tensor with the centred mean of the other groups' means."""
    by_group = list(grouped(range(len(groups)), groups.__getitem__).values())

    def mean_of(rows: list[int]) -> Tensor:
        return reduce(torch.add, (tensor_of(row).double() for row in rows)) / len(rows)

    total, products = reduce(torch.add, map(mean_of, by_group)), np.zeros(len(groups))
    for rows in by_group:
        others = centred((total - mean_of(rows)) / max(1, len(by_group) - 1))
        products[rows] = [float((tensor_of(row) * others).sum()) for row in rows]
    return products


def _deviation(values: np.ndarray, votes: np.ndarray, least_spread: float) -> np.ndarray:
    centred = values - _median(values, votes)
    return centred / max(least_spread, 1.4826 * _median(np.abs(centred), votes))


def _median(values: np.ndarray, votes: np.ndarray) -> float:
    """Return the weighted median, which with an even split lies between the two middle values."""
    middle = np.quantile(values, [0.5 - 1e-9, 0.5 + 1e-9], weights=votes, method="inverted_cdf")
    return float(middle.mean())
