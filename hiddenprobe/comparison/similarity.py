"""How alike two networks are, and their layers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.comparison.signatures import Layer, Signature, hsic, mismatch
from hiddenprobe.networks.architecture_table import grouped

STACK_NUMBERS = 2**22


class Measures(NamedTuple):
    """Arrays with a number in [0, 1] for each pair of networks."""

    similarity: np.ndarray  # the mean of the next three
    cka: np.ndarray
    unit_correlation: np.ndarray
    kinship: np.ndarray
    output_agreement: np.ndarray  # NaN where the numbers of outputs differ


class LayerMeasures(NamedTuple):
    """Of one layer of a network, and one of each of B others. Mismatches are (B, 2): theirs, then its own."""

    cka: Tensor
    mismatch: Tensor
    whitened_mismatch: Tensor


def debiased_cka(layer: Layer, others: Layer, correlations: Tensor) -> Tensor:
    """Return the linear CKA of a layer with each of B others, from unbiased estimates of HSIC.

    Two constant layers have 1, and one such layer 0 with any other.
    """
    own, theirs = layer.own_hsic, others.own_hsic
    cka = hsic(correlations, layer.diagonal, others.diagonal) / (own * theirs).clamp(min=1e-12).sqrt()
    return cka.where((own > 1e-6) & (theirs > 1e-6), (own <= 1e-6) & (theirs <= 1e-6)).clamp(0, 1).float()


def compare_layers(layer: Layer, others: Layer) -> LayerMeasures:
    def both_ways(sizes: Tensor) -> Tensor:
        return torch.stack(
            [mismatch(sizes.amax(2), others.is_live), mismatch(sizes.amax(1), layer.is_live)], 1
        )

    plain = (others.units.float() @ layer.units.float().T).abs_()
    whitened = (others.whitened.float() @ layer.whitened.float().T).abs_()
    return LayerMeasures(debiased_cka(layer, others, plain), both_ways(plain), both_ways(whitened))


def stacked(layers: Sequence[Layer]) -> Layer:
    return Layer(*map(torch.stack, zip(*layers, strict=True)))


def measure(network: Signature, others: Sequence[Signature]) -> Measures:
    """Compare one network with each of `others`. A diverged one is like none."""
    results = np.zeros((5, len(others)), np.float32)
    for (widths, shape), rows in grouped(range(len(others)), lambda row: _shape(others[row])).items():
        if not (widths and network.layers):
            continue
        step = max(1, STACK_NUMBERS // (max(widths) * max(shape[0], *network.widths)))
        for chunk in np.split(rows, range(step, len(rows), step)):
            results[1:4, chunk] = _measure_alike(network, [others[row] for row in chunk])
        results[4, rows] = np.nan
        if shape == network.output.shape:
            outputs = torch.stack([others[row].output_change for row in rows])
            results[4, rows] = (outputs @ network.output_change).clamp(0, 1).numpy()
    results[0] = results[1:4].mean(0)
    return Measures(*results)


def _shape(network: Signature) -> tuple[tuple[int, ...], torch.Size]:
    return network.widths, network.output.shape


def _measure_alike(network: Signature, others: Sequence[Signature]) -> np.ndarray:
    """Return (3, B): CKA, unit correlation and kinship with networks of one shape.

    At equal depths each layer is held against its counterpart, and otherwise against its best match.
    """
    own, theirs = (
        network.layers,
        [stacked(layers) for layers in zip(*(other.layers for other in others), strict=True)],
    )
    shape = len(others), len(own), len(theirs)
    cka = torch.zeros(shape, dtype=torch.float32)
    mismatches = torch.full((*shape, 2, 2), torch.inf, dtype=torch.float32)  # plain and whitened, both ways
    for depth, layer in enumerate(own):
        for other_depth in [depth] if len(own) == len(theirs) else range(len(theirs)):
            measures = compare_layers(layer, theirs[other_depth])
            cka[:, depth, other_depth] = measures.cka
            mismatches[:, depth, other_depth] = torch.stack(measures[1:], 1)
    plain, whitened = (mismatches[..., 0].amin(1).sum(1) + mismatches[..., 1].amin(2).sum(1)).T
    live = sum(layer.live for layer in (*own, *theirs))
    chance = sum(layer.chance for layer in (*own, *theirs))
    assert isinstance(live, Tensor)
    mean_cka = (cka.amax(1).mean(1) + cka.amax(2).mean(1)) / 2
    shares = torch.stack([1 - plain / live, 1 - whitened / chance]).where(live > 0, 0)
    return torch.cat([mean_cka[None], shares]).clamp(0, 1).numpy()
