"""How alike two networks are, and their layers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.comparison.signatures import LayerSignature, Signature, best_matches, hsic, mismatch
from hiddenprobe.networks.architecture_table import grouped

STACK_NUMBERS = 2**19


class Measures(NamedTuple):
    """Arrays with a number in [0, 1] for each pair of networks."""

    similarity: np.ndarray  # the mean of the next three
    cka: np.ndarray
    unit_correlation: np.ndarray
    kinship: np.ndarray
    output_agreement: np.ndarray  # NaN where the numbers of outputs differ


class LayerMeasures(NamedTuple):
    """Of a layer of each side of B pairs. Mismatches are (B, 2): the second's units, then the first's."""

    cka: Tensor
    mismatch: Tensor
    whitened_mismatch: Tensor


class PairBatch(NamedTuple):
    """Pairs of the same two shapes, with each layer of either side stacked."""

    rows: list[int]
    first: list[LayerSignature]
    second: list[LayerSignature]

    def compare(self, depth: int) -> dict[int, LayerMeasures]:
        """Hold one of the first's layers against its counterpart, or at another depth against every layer."""
        depths = [depth] if len(self.first) == len(self.second) else range(len(self.second))
        return {other: compare_layers(self.first[depth], self.second[other]) for other in depths}


def pair_batches(firsts: Sequence[Signature], seconds: Sequence[Signature]) -> Iterator[PairBatch]:
    """Yield all the pairs but those with a diverged network."""
    groups = grouped(range(len(firsts)), lambda row: (firsts[row].widths, seconds[row].widths))
    for (first_widths, second_widths), rows in groups.items():
        if first_widths and second_widths:
            widest, probes = max(*first_widths, *second_widths), len(firsts[rows[0]].output)
            step = max(1, STACK_NUMBERS // (widest * max(widest, probes)))
            for start in range(0, len(rows), step):
                chunk = rows[start : start + step]
                yield PairBatch(
                    chunk, *(_stacked([side[row] for row in chunk]) for side in (firsts, seconds))
                )


def _stacked(networks: Sequence[Signature]) -> list[LayerSignature]:
    by_depth = zip(*(network.layers for network in networks), strict=True)
    return [LayerSignature(*map(torch.stack, zip(*layers, strict=True))) for layers in by_depth]


def debiased_cka(first: LayerSignature, second: LayerSignature, squares: Tensor) -> Tensor:
    """Return the linear CKA of B pairs of layers, from unbiased estimates of HSIC.

    Two constant layers have 1, and one such layer 0 with any other.
    """
    own, theirs = first.own_hsic, second.own_hsic
    cka = hsic(squares, first.diagonal, second.diagonal) / (own * theirs).clamp(min=1e-12).sqrt()
    return cka.where((own > 1e-6) & (theirs > 1e-6), (own <= 1e-6) & (theirs <= 1e-6)).clamp(0, 1).float()


def compare_layers(first: LayerSignature, second: LayerSignature) -> LayerMeasures:
    def both_ways(of_second: Tensor, of_first: Tensor) -> Tensor:
        return torch.stack([mismatch(of_second, second.is_live), mismatch(of_first, first.is_live)], 1)

    *plain, squares = best_matches(second.units, first.units)
    *whitened, _ = best_matches(second.whitened, first.whitened)
    return LayerMeasures(debiased_cka(first, second, squares), both_ways(*plain), both_ways(*whitened))


def measure(firsts: Sequence[Signature], seconds: Sequence[Signature]) -> Measures:
    """Compare each of `firsts` with its partner in `seconds`. A diverged network is like none."""
    results = np.zeros((5, len(firsts)), np.float32)
    for batch in pair_batches(firsts, seconds):
        results[1:4, batch.rows] = _measure_batch(batch)
        for row in batch.rows:
            first, second = firsts[row], seconds[row]
            is_comparable = first.output.shape == second.output.shape
            results[4, row] = first.output_change @ second.output_change if is_comparable else np.nan
    results[0] = results[1:4].mean(0)
    return Measures(*results.clip(0, 1))


def _measure_batch(batch: PairBatch) -> np.ndarray:
    """Return (3, B): CKA, unit correlation and kinship. Each layer counts with its best match."""
    shape = len(batch.rows), len(batch.first), len(batch.second)
    cka = torch.zeros(shape, dtype=torch.float32)
    mismatches = torch.full((*shape, 2, 2), torch.inf, dtype=torch.float32)  # plain and whitened, both ways
    for depth in range(len(batch.first)):
        for other_depth, measures in batch.compare(depth).items():
            cka[:, depth, other_depth] = measures.cka
            mismatches[:, depth, other_depth] = torch.stack(measures[1:], 1)
    plain, whitened = (mismatches[..., 0].amin(1).sum(1) + mismatches[..., 1].amin(2).sum(1)).T
    live = sum(layer.live for layer in (*batch.first, *batch.second))
    chance = sum(layer.chance for layer in (*batch.first, *batch.second))
    assert isinstance(live, Tensor)
    mean_cka = (cka.amax(1).mean(1) + cka.amax(2).mean(1)) / 2
    shares = torch.stack([1 - plain / live, 1 - whitened / chance]).where(live > 0, 0)
    return torch.cat([mean_cka[None], shares]).clamp(0, 1).numpy()
