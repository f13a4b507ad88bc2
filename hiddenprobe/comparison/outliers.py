"""How far each network lies from the rest of its zoo, and where."""

from collections.abc import Sequence
from statistics import mode
from typing import NamedTuple

import numpy as np
import torch

from hiddenprobe.comparison.neighbours import Pairs
from hiddenprobe.comparison.signatures import LayerSignature, Signature
from hiddenprobe.networks.architecture_table import grouped

ODD, DIVERGED = 5.0, 1000.0  # the score above which a network is reported, and the highest
# Zoos of near copies vary very little. Differences below these are never odd.
MIN_SPREAD, MIN_LOG_SCALE_SPREAD = 0.03, 0.25


class Outliers(NamedTuple):
    scores: np.ndarray
    layers: list[str]  # what sets each network apart: a layer, "output", "output scale" or "not finite"


def find_outliers(networks: Sequence[Signature]) -> Outliers:
    """Score each network by its worst layer or output, in robust standard deviations from the median."""
    scores, layers = np.full(len(networks), DIVERGED), ["not finite"] * len(networks)
    finite = [row for row, network in enumerate(networks) if network.layers]
    if not finite:
        return Outliers(scores, layers)
    healthy = [networks[row] for row in finite]
    depth = mode(len(network.layers) for network in healthy)
    deviations = [
        -_deviation(
            _mean_cka([network.layers[_layer_at(position, depth, network)] for network in healthy]),
            MIN_SPREAD,
        )
        for position in range(depth)
    ]
    agreement = np.zeros(len(healthy))
    for rows in grouped(range(len(healthy)), lambda row: healthy[row].output.shape).values():
        agreement[rows] = -_deviation(_mean_agreement([healthy[row] for row in rows]), MIN_SPREAD)
    sizes = np.array([float(network.output.double().square().mean().sqrt()) for network in healthy])
    scale = np.abs(_deviation(np.log(sizes + 1e-30), MIN_LOG_SCALE_SPREAD))
    for row, network, of_network in zip(
        finite, healthy, np.stack([*deviations, agreement, scale], 1), strict=True
    ):
        names = [network.layer_names[_layer_at(position, depth, network)] for position in range(depth)]
        scores[row] = min(max(0.0, of_network.max()), DIVERGED - 1)
        # A change spreads to the layers after it, so the first that stands out is named.
        first = np.flatnonzero(of_network >= min(of_network.max(), max(ODD, of_network.max() / 4)))[0]
        layers[row] = [*names, "output", "output scale"][first]
    return Outliers(scores, layers)


def _layer_at(position: int, depth: int, network: Signature) -> int:
    """Return the network's layer that lies as far along as `position` does in `depth` layers."""
    return int((position + 0.5) / depth * len(network.layers))


def _mean_cka(layers: Sequence[LayerSignature]) -> np.ndarray:
    """Return each layer's mean debiased CKA with the others. No pair is formed.

    CKA is an inner product of centred Gram matrices, so each layer is held against the sum of them all.
    """
    count = len(layers[0].diagonal)
    norms = [max(float(layer.own_hsic), 1e-6) ** 0.5 for layer in layers]
    total = torch.zeros(count, count, dtype=torch.float64)
    for layer, norm in zip(layers, norms, strict=True):
        units = layer.units.float()
        total.add_(units.T @ units, alpha=1 / norm)
    means = total.fill_diagonal_(0).sum(0) / (count - 2)
    means -= means.sum() / (2 * (count - 1))
    total = (total - means - means[:, None]).fill_diagonal_(0).float()
    sums = []
    for layer, norm in zip(layers, norms, strict=True):
        units = layer.units.float()
        sums.append(float((units @ total * units).sum()) / norm - float(layer.own_hsic) / norm**2)
    return np.array(sums) / max(1, len(layers) - 1)


def _mean_agreement(networks: Sequence[Signature]) -> np.ndarray:
    """Return the mean correlation of each network's outputs with the others'."""
    total = sum(network.output_change.double() for network in networks)
    changes = (network.output_change.double() for network in networks)
    return np.array([float(change @ (total - change)) for change in changes]) / max(1, len(networks) - 1)


def _deviation(values: np.ndarray, least_spread: float) -> np.ndarray:
    centred = values - np.median(values)
    return centred / max(least_spread, 1.4826 * float(np.median(np.abs(centred))))


def find_duplicates(networks: Sequence[Signature], pairs: Pairs) -> np.ndarray:
    """Return, for each network, the first other with the same units and the same outputs, or -1."""
    duplicate_of = np.full(len(networks), -1)
    for first, second in zip(*pairs.where(pairs.measures.similarity > 0.995)[:2], strict=True):
        output, other = networks[first].output.double(), networks[second].output.double()
        if output.shape == other.shape and (output - other).norm() <= 1e-4 * output.norm():
            duplicate_of[first] = second if duplicate_of[first] < 0 else min(duplicate_of[first], second)
    return duplicate_of
