"""A network's responses in the forms that are compared. Reordering, rescaling or flipping units changes none
of the measures that are taken from them.

Letters: B networks, W units of a layer, N probes.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.comparison.responses import Responses

# Whitening leaves alone the directions whose variance is below this fraction of a typical one's.
WHITENING_FLOOR = 0.01
# Fine-tunes of one base share its channels, so even strangers among them have only about this fraction of
# the mismatch that chance gives.
SHARED_BASE_CHANCE = 0.65
GRAM_SHIFT = 1e-3
MIN_CHANCE = 0.01  # the least mismatch that a stranger's unit is taken to have
SKETCH_SIZE, SKETCH_FREQUENCY = 1024, 2.0
BATCH_NUMBERS, MAX_CORRELATIONS = 2**18, 2**22
FLOAT32_BYTES = 2**27  # of signatures, after which further ones are kept as float16


class LayerSignature(NamedTuple):
    """One layer, or that layer of several networks on a further first axis."""

    units: Tensor  # (W, N): each unit's responses, centred and of length 1, or 0 if it is constant
    whitened: Tensor  # (W, N): the same, once all directions in their span have the same variance
    is_live: Tensor  # (W,): 1 for a unit that is not constant
    diagonal: Tensor  # (N,): that of the probes' Gram matrix, in float64
    own_hsic: Tensor
    # The summed mismatch of the whitened units with those of a stranger.
    chance: Tensor

    @property
    def live(self) -> Tensor:
        return self.is_live.sum(-1)


class Signature(NamedTuple):
    name: str
    layer_names: tuple[str, ...]
    layers: tuple[LayerSignature, ...]  # none for a diverged network
    output: Tensor  # (N, outputs), as it was
    output_change: Tensor  # how it changes from probe to probe, as one vector of length 1
    # The inner product of two sketches is high if the networks have units in common.
    sketch: Tensor
    has_base: bool  # whether the responses are differences from a base's
    # Sums over the layers.
    live_units: float
    chance: float
    chance_variance: float

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.units.shape[0] for layer in self.layers)


def standardised(values: Tensor) -> Tensor:
    """Centre the last axis, and scale it to length 1. Zeros stay zeros."""
    scaled = values / values.abs().amax(-1, keepdim=True).clamp(min=1e-30)  # so that no square overflows
    return functional.normalize(scaled - scaled.mean(-1, keepdim=True), dim=-1)


def best_matches(units: Tensor, others: Tensor, skips_own: bool = False) -> tuple[Tensor, Tensor, Tensor]:
    """Correlate (B, W, N) units with (B, W', N) others, a few at a time.

    Returns:
        Each unit's and each other's largest absolute correlation, and the (B,) sum of all their squares.
    """
    step, others = max(1, MAX_CORRELATIONS // others.shape[:2].numel()), others.float()
    # Written in place: small results that were kept between the large ones would pin the freed memory.
    of_units, of_others = others.new_zeros(units.shape[:2]), others.new_zeros(others.shape[:2])
    squares = others.new_zeros(len(others), dtype=torch.float64)
    for start in range(0, units.shape[1], step):
        correlations = (units[:, start : start + step].float() @ others.mT).abs_()
        if skips_own:
            correlations.diagonal(start, 1, 2).zero_()
        of_units[:, start : start + step] = correlations.amax(2)
        torch.maximum(of_others, correlations.amax(1), out=of_others)
        squares += correlations.square_().sum((1, 2))
    return of_units, of_others, squares


def mismatch(matches: Tensor, is_live: Tensor) -> Tensor:
    """Sum, over the live units, how far the (..., W) correlations with their best matches fall short of 1."""
    return ((1 - matches).clamp(min=0) * is_live).sum(-1)


def hsic(squares: Tensor, diagonal: Tensor, other_diagonal: Tensor) -> Tensor:
    """Return a multiple of the unbiased HSIC of two layers, from their units' summed squared products."""
    count = diagonal.shape[-1]
    return (
        squares.double()
        - count / (count - 2) * (diagonal * other_diagonal).sum(-1)
        + diagonal.sum(-1) * other_diagonal.sum(-1) / ((count - 1) * (count - 2))
    )


def signatures_of(networks: Iterable[Responses]) -> Iterator[Signature]:
    """Yield each network's signature. Neighbours of one shape are computed together."""
    stored_bytes = 0
    for _, alike in groupby(networks, lambda network: network.widths):
        batch = list[Responses]()
        for network in alike:
            batch.append(network)
            stored_bytes += 2 * network.hidden.nbytes
            dtype = torch.float32 if stored_bytes <= FLOAT32_BYTES else torch.float16
            if len(batch) * network.hidden.size >= BATCH_NUMBERS:
                yield from _signatures(batch, dtype)
                batch = []
        if batch:
            yield from _signatures(batch, dtype)


def _signatures(batch: list[Responses], dtype: torch.dtype) -> Iterator[Signature]:
    layers, sketches = [], torch.zeros(len(batch), SKETCH_SIZE, dtype=torch.float32)
    sums = torch.zeros(len(batch), 3, dtype=torch.float32)
    if widths := batch[0].widths:
        hidden = standardised(torch.from_numpy(np.stack([network.hidden for network in batch])))
        for units in hidden.split(list(widths), 1):
            layer, variance = _layer(units)
            sketches += _sketch(layer.whitened, layer.is_live)
            chance = layer.chance * (SHARED_BASE_CHANCE if batch[0].base else 1)
            layer = layer._replace(chance=chance.maximum(MIN_CHANCE * layer.live))
            sums += torch.stack([layer.live, layer.chance, variance], 1)
            layers.append(layer._replace(units=units.to(dtype), whitened=layer.whitened.to(dtype)))
    for row, (network, sketch) in enumerate(zip(batch, functional.normalize(sketches), strict=True)):
        own_layers = tuple(LayerSignature(*(field[row] for field in layer)) for layer in layers)
        output = torch.from_numpy(network.output)
        centred = output.double() - output.double().mean(0)
        change = functional.normalize(centred.flatten(), dim=0, eps=1e-300)
        yield Signature(
            network.name,
            network.layer_names,
            own_layers,
            output,
            change.float(),
            sketch,
            bool(network.base),
            *sums[row].tolist(),
        )


def _layer(units: Tensor) -> tuple[LayerSignature, Tensor]:
    """Whiten (B, W, N) units. What every network trained on the data has in common then counts for less.

    Returns:
        The layer, and the variance of its `chance` from one stranger to another.
    """
    width, probes = units.shape[1:]
    gram = units @ units.mT if width < probes else units.mT @ units  # the smaller, with the same spectrum
    # Shifted, since the solver fails or gives NaN on the rows of zeros that dead units leave.
    shifted, vectors = torch.linalg.eigh(gram + GRAM_SHIFT * torch.eye(gram.shape[-1]))
    variances, directions = shifted - GRAM_SHIFT, vectors.mT
    if width < probes:
        directions = directions @ units / variances.clamp(min=1e-5).sqrt()[..., None]
    variances = variances.clamp(min=0)[:, None]
    typical = variances.square().sum(-1, keepdim=True) / variances.sum(-1, keepdim=True).clamp(min=1)
    gain = (variances + WHITENING_FLOOR * typical).clamp(min=1e-12).rsqrt()
    whitened = functional.normalize((units @ directions.mT * gain) @ directions, dim=-1)

    is_live = units.any(-1)
    strangers = (_random(width, probes) @ directions.mT * gain * variances.sqrt()) @ directions
    as_many = torch.arange(width) < is_live.sum(1, keepdim=True)
    strangers = functional.normalize(strangers, dim=-1) * as_many[..., None]
    chance = mismatch(best_matches(whitened, strangers)[0], is_live)
    siblings, variance = _sibling_mismatch(whitened, is_live)
    chance = chance.minimum(siblings - variance.sqrt())
    diagonal = units.square().sum(1).double()
    own_hsic = hsic(gram.square().sum((1, 2)), diagonal, diagonal)
    return LayerSignature(units, whitened, is_live.float(), diagonal, own_hsic, chance), variance


def _sibling_mismatch(whitened: Tensor, is_live: Tensor) -> tuple[Tensor, Tensor]:
    """Return the summed mismatch of units with the others of their own layer, and its variance.

    With few inputs, units crowd into a small part of their span, and a stranger's come as near as these do.
    """
    gaps = (1 - best_matches(whitened, whitened, skips_own=True)[0]).clamp(min=0) * is_live
    total, live = gaps.sum(-1), is_live.sum(-1).clamp(min=1)
    return total, (gaps.square().sum(-1) - total.square() / live).clamp(min=0)


def _sketch(whitened: Tensor, is_live: Tensor) -> Tensor:
    """Sum random Fourier features over the units. A cosine ignores a unit's sign."""
    frequencies = SKETCH_FREQUENCY * _random(whitened.shape[2], SKETCH_SIZE)
    # Network by network, since large temporaries between the kept tensors would fragment the heap.
    sums = torch.stack(
        [live @ (units @ frequencies).cos_() for units, live in zip(whitened, is_live, strict=True)]
    )
    return sums - math.exp(-(SKETCH_FREQUENCY**2) / 2) * is_live.sum(1, keepdim=True)  # less their mean


@lru_cache(maxsize=64)
def _random(rows: int, columns: int) -> Tensor:
    return torch.randn(rows, columns, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
