"""What a batch of networks did on a bank of probes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.batch import upload
from hiddenprobe.networks.capture import Capture, unit_layers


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
    def host_layer(self) -> np.ndarray:
        """`layer` as a NumPy array, which can be read without waiting for a GPU."""
        layer = np.full(self.hidden.shape[:2], -1)
        for row, architecture in enumerate(self.architectures):
            units = unit_layers(architecture.widths, self.capture)
            layer[row, : len(units)] = units
        return layer

    @cached_property
    def layer(self) -> Tensor:
        """The (B, U) index of each unit's layer, or -1 for padding."""
        return upload(self.host_layer, self.hidden.device)

    @cached_property
    def depth(self) -> Tensor:
        """The (B,) number of hidden layers in each network, kept or not."""
        return upload([len(architecture.widths) for architecture in self.architectures], self.hidden.device)

    def by_layer(self) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """Arrange the hidden responses by layer.

        Returns:
            The responses as (B, L, K, R, F), where L is the most kept layers and K the widest layer in the
            batch; each layer's width as (B, L); and its index in the network as (B, L). An unused layer has
            width 0, and the values beyond a layer's width have no meaning.
        """
        kept = [
            [
                (width, depth)
                for depth, width in enumerate(architecture.widths)
                if self.capture.keeps(depth, len(architecture.widths))
            ]
            for architecture in self.architectures
        ]
        layer_count = max(1, *map(len, kept))
        widths, depths = np.array(
            [layers + [(0, 0)] * (layer_count - len(layers)) for layers in kept]
        ).transpose(2, 0, 1)
        batch, units, *rest = self.hidden.shape
        widest = int(widths.max())
        if not widest:
            return self.hidden.new_zeros(batch, 1, 1, *rest), widths, depths
        if (widths == widest).all():
            return self.hidden.unflatten(1, (layer_count, widest)), widths, depths
        starts = np.arange(batch)[:, None] * units + np.cumsum(widths, 1) - widths
        index = (starts[..., None] + np.arange(widest)) * (np.arange(widest) < widths[..., None])
        gathered = self.hidden.flatten(0, 1).index_select(0, upload(index.ravel(), self.hidden.device))
        return gathered.view(batch, layer_count, widest, *rest), widths, depths

    def stored(self) -> Trace:
        """Return this trace as a cache holds it. Values beyond the range of `capture.dtype` saturate."""
        dtype = getattr(torch, self.capture.dtype)
        limit = torch.finfo(dtype).max
        return replace(self, hidden=self.hidden.clamp(-limit, limit).to(dtype))


def merge(parts: Sequence[tuple[list[int], Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Join (rows, output, hidden) parts into a whole batch's output and hidden responses."""
    if len(parts) == 1:
        return parts[0][1:]
    units = max(hidden.shape[1] for _, _, hidden in parts)
    output = torch.cat([output for _, output, _ in parts])
    hidden = torch.cat(
        [
            torch.nn.functional.pad(responses, (0, 0, 0, 0, 0, units - responses.shape[1]))
            for _, _, responses in parts
        ]
    )
    order = upload(np.argsort(np.concatenate([rows for rows, _, _ in parts])), output.device)
    return output.index_select(0, order), hidden.index_select(0, order)
