"""Summaries of a network that have a fixed size, and that reordering its neurons does not change.

They come in blocks, each (B, columns), which describe one aspect. The other letters are those of `Trace`.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.architecture_table import map_architectures
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.trace import Trace

FLOOR = 1e-4  # sizes below it count as equal
DIRECTIONS = 4  # the principal components of a layer whose share of the variance is kept
LAYER_STATISTICS = 5 * 7 + DIRECTIONS


def signed_log(values: Tensor) -> Tensor:
    """Return sign(x) log(1 + |x|). Responses span orders of magnitude, and this needs no other network."""
    return values.abs().log1p() * values.detach().sign()


def output_blocks(output: Tensor) -> list[Tensor]:
    """Return the outputs themselves, their pattern over the probes whatever its size, and statistics."""
    output = output.double()
    probabilities, change = output.softmax(2), output - output.mean(1, keepdim=True)
    confidence = probabilities.amax(2, keepdim=True)
    return [
        torch.cat([signed_log(output), probabilities], 2).flatten(1),
        (change / (_rms(change, (1, 2)) + FLOOR * _rms(output, (1, 2)) + 1e-12)).flatten(1),
        torch.cat(
            [_layer(units.mT)[:, :LAYER_STATISTICS] for units in (output, probabilities, confidence)], 1
        ),
    ]


def hidden_blocks(trace: Trace, layer_count: int) -> list[Tensor]:
    """Return each layer's statistics, and how strongly it answers each probe.

    A network of another depth has its layers repeated or skipped evenly, to make `layer_count`.
    """
    describe = partial(_layers, capture=trace.capture, layer_count=layer_count)
    layers = map_architectures(trace.architectures, describe, trace.hidden)
    return [layers[..., :LAYER_STATISTICS].flatten(1), layers[..., LAYER_STATISTICS:].flatten(1)]


def sampled_columns(width: int, most: int) -> Tensor:
    """Return up to `most` of `width` indices. Steps of the golden ratio fall in with no period of a block."""
    if width <= most:
        return torch.arange(width)
    positions = np.arange(most) * (5**0.5 - 1) / 2 % 1
    return torch.from_numpy(np.unique((positions * width).astype(int)))


def spread(available: int, count: int) -> list[int]:
    """Return `count` evenly spaced indices, from the first to the last of those available."""
    return np.linspace(0, max(0, available - 1), count).round().astype(int).tolist()


def _layers(architecture: Architecture, hidden: Tensor, capture: Capture, layer_count: int) -> Tensor:
    """Return (B, layer_count, F, columns), for networks of one architecture."""
    depth = len(architecture.widths)
    widths = [width for layer, width in enumerate(architecture.widths) if capture.keeps(layer, depth)]
    layers = (
        hidden[:, : sum(widths)].split(widths, 1)
        if widths
        else [hidden.new_zeros(len(hidden), 1, *hidden.shape[2:])]
    )
    described = torch.stack([_layer(layer.double().movedim(3, 1)) for layer in layers], 1)
    return described[:, spread(len(layers), layer_count)]


def _layer(units: Tensor) -> Tensor:
    """Map (..., U, R) responses to LAYER_STATISTICS numbers, followed by two for each response."""
    mean, size = units.mean(-1, keepdim=True), _rms(units, (-1,))
    change = units - mean
    std = _rms(change, (-1,))
    # A unit that is almost constant must not have its rounding errors scaled up.
    least = 1e-3 * _rms(units, (-2, -1)) + 1e-12
    standardised = change / (std + least)
    by_unit = torch.cat(
        [
            signed_log(mean),
            (std + FLOOR).log(),
            (size + FLOOR).log(),
            (10 * units / (size + least)).tanh().mean(-1, keepdim=True),  # how often it is active
            signed_log(standardised.pow(3).mean(-1, keepdim=True)),
        ],
        -1,
    )
    quartiles = by_unit.quantile(units.new_tensor([0, 0.25, 0.5, 0.75, 1]), dim=-2)
    # On the CPU, since cuSOLVER takes such matrices one at a time.
    variances = torch.linalg.svdvals(change.nan_to_num(0, 0, 0).cpu()).square().to(change.device)
    shares = variances / (variances.sum(-1, keepdim=True) + least[..., 0].square())
    shares = functional.pad(shares, (0, DIRECTIONS))[..., :DIRECTIONS]
    over_units = [by_unit.mean(-2), by_unit.std(-2, correction=0), *quartiles, (shares + FLOOR).log()]
    return torch.cat([*over_units, standardised.mean(-2), standardised.abs().mean(-2)], -1)


def _rms(values: Tensor, axes: tuple[int, ...]) -> Tensor:
    return values.square().mean(axes, keepdim=True).sqrt()
