"""What a batch of networks did on a bank of probes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.architecture_table import derive, describe_each, possible, upload
from hiddenprobe.networks.capture import Capture, unit_layers

SAME_RESPONSE = (
    "All probes get the same response, so they tell little about a network. If its inputs lie in "
    "another range than these probes, say so in the architecture's 'input_range'."
)


@dataclass(frozen=True)
class Trace:
    """The outputs and hidden responses of a batch of networks on one bank of probes.

    Dimension letters, here and in every readout:

    - B: networks
    - N: probes
    - C: outputs of a network
    - U: units, the neurons or channels of all kept layers
    - R: responses of a unit, one for each probe unless positions are kept
    - F: numbers in a response, such as a map's mean and standard deviation

    Args:
        output: The (B, N, C) outputs.
        hidden: The (B, U, R, F) hidden responses, layer by layer. A network with fewer than U units is
            padded with zeros, which `layer` marks.
        architectures: Each network's architecture.
        capture: Which responses were kept.
        probes: The bank, by route. A cache does not store it, so it is added when a cached trace is read.
    """

    output: Tensor
    hidden: Tensor
    architectures: Sequence[Architecture]
    capture: Capture
    probes: Mapping[str, Tensor] = field(default_factory=dict)

    @cached_property
    def layer(self) -> Tensor:
        """The (B, U) index of each unit's layer, or -1 for padding."""
        return self.describe_each(_unit_layers, self.capture, fill=-1)

    @cached_property
    def depth(self) -> Tensor:
        """The (B,) number of hidden layers in each network, kept or not."""
        return self.describe_each(_depth)[:, 0]

    @property
    def layer_names(self) -> list[str]:
        """The name of each index in `layer`. Where the networks differ, they are the deepest one's."""
        deepest = max(possible(self.architectures), key=lambda network: len(network.widths))
        return list(deepest.layer_names)

    @property
    def may_be_padded(self) -> bool:
        """Whether any network can have fewer than U units. Asking does not wait for a GPU."""
        return derive(self.architectures, _fewest_units, self.capture) < self.hidden.shape[1]

    def describe_each(self, describe: Callable[..., Any], *arguments: Hashable, fill: int = 0) -> Tensor:
        """Return `describe(architecture, *arguments)` for each network, stacked and continued with `fill`."""
        return describe_each(self.architectures, self.hidden.device, describe, *arguments, fill=fill)

    def by_layer(self) -> tuple[Tensor, Tensor, Tensor]:
        """Arrange the hidden responses by layer.

        Returns:
            The responses as (B, L, K, R, F), where L is the most kept layers and K the widest layer that the
            batch may hold; each layer's width as (B, L); and its index in the network as (B, L). An unused
            layer has width 0, and the values beyond a layer's width have no meaning.
        """
        widths, depths = self.describe_each(_kept_layers, self.capture).unbind(2)
        widest, is_uniform = derive(self.architectures, _widest_layer, self.capture)
        batch, units, *rest = self.hidden.shape
        if not widest:
            return self.hidden.new_zeros(batch, 1, 1, *rest), widths, depths
        if is_uniform:
            return self.hidden.unflatten(1, (-1, widest)), widths, depths
        starts = torch.arange(batch, device=widths.device)[:, None] * units + widths.cumsum(1) - widths
        unit = torch.arange(widest, device=widths.device)
        index = (starts[..., None] + unit) * (unit < widths[..., None])
        gathered = self.hidden.flatten(0, 1).index_select(0, index.flatten())
        return gathered.view(batch, -1, widest, *rest), widths, depths

    @property
    def fits_stored_type(self) -> Tensor:
        """(B,): whether `capture.dtype` holds a network's responses, neither too large nor all too small."""
        limits = torch.finfo(getattr(torch, self.capture.dtype))
        largest = self.largest_response
        return (largest <= limits.max) & ((largest >= limits.tiny) | (largest == 0))

    @cached_property
    def largest_response(self) -> Tensor:
        """(B,): in absolute value. It is NaN if any is."""
        hidden = self.hidden.detach().flatten(1)
        return (
            torch.maximum(hidden.amax(1), -hidden.amin(1))
            if hidden.shape[1]
            else hidden.new_zeros(len(hidden))
        )

    def stored(self) -> Trace:
        """Return this trace with the values that a cache holds: rounded to `capture.dtype`, if they fit."""
        rounded = self.hidden.to(getattr(torch, self.capture.dtype)).float()
        return replace(
            self, hidden=rounded.where(self.fits_stored_type[:, None, None, None], self.hidden.float())
        )


def ignores_probes(trace: Trace) -> Tensor:
    """Return (B,): whether a network's outputs and hidden responses are the same for all probes."""
    is_constant = trace.output.new_full((len(trace.output),), trace.output.shape[1] > 1, dtype=torch.bool)
    for by_probe in (trace.output, trace.hidden.transpose(1, 2).flatten(2)):
        values = by_probe.detach().float()
        if values.numel() and is_constant.any():
            spread = (values - values[:, :1]).abs().flatten(1).amax(1)
            is_constant &= spread <= 1e-4 * values.abs().flatten(1).amax(1)
    return is_constant


def same_response_warning(trace: Trace) -> str | None:
    return SAME_RESPONSE if ignores_probes(trace).all() else None


def _unit_layers(architecture: Architecture, capture: Capture) -> np.ndarray:
    return unit_layers(architecture.widths, capture)


def _depth(architecture: Architecture) -> list[int]:
    return [len(architecture.widths)]


def _fewest_units(architectures: Sequence[Architecture], capture: Capture) -> int:
    return min(len(_unit_layers(architecture, capture)) for architecture in architectures)


def _kept_layers(architecture: Architecture, capture: Capture) -> list[tuple[int, int]]:
    """Return the width and depth of each kept layer, or one unused layer."""
    widths = architecture.widths
    kept = [(width, depth) for depth, width in enumerate(widths) if capture.keeps(depth, len(widths))]
    return kept or [(0, 0)]


def _widest_layer(architectures: Sequence[Architecture], capture: Capture) -> tuple[int, bool]:
    """Return the greatest kept width, and whether all networks keep as many layers, all of that width."""
    kept = [_kept_layers(architecture, capture) for architecture in architectures]
    widths = {width for layers in kept for width, _ in layers}
    return max(widths), len(widths) == 1 and len(set(map(len, kept))) == 1


def merge(parts: Sequence[tuple[list[int], Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Join (rows, output, hidden) parts into a whole batch's output and hidden responses."""
    if len(parts) == 1:
        return parts[0][1:]
    units = max(hidden.shape[1] for _, _, hidden in parts)
    output = torch.cat([output for _, output, _ in parts])
    hidden = torch.cat([functional.pad(part, (0, 0, 0, 0, 0, units - part.shape[1])) for _, _, part in parts])
    order = upload(np.argsort(np.concatenate([rows for rows, _, _ in parts])), output.device)
    return output.index_select(0, order), hidden.index_select(0, order)
