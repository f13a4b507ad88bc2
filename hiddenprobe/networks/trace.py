"""What a batch of networks did on a bank of probes.

Letters, here and in every readout: B networks, N probes, C outputs, U units (the neurons or channels of all
kept layers), R responses of a unit (one a probe, unless positions are kept), F numbers a response.
"""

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
    output: Tensor  # (B, N, C)
    hidden: Tensor  # (B, U, R, F): units layer by layer, then zeros up to the batch's largest U
    architectures: Sequence[Architecture]
    capture: Capture
    # The bank, by route. A cache does not repeat it, so it joins a cached trace on its way to the readout.
    probes: Mapping[str, Tensor] = field(default_factory=dict)

    @cached_property
    def host_layer(self) -> np.ndarray:
        """(B, U): each unit's layer, or -1 where there is no unit."""
        layer = np.full(self.hidden.shape[:2], -1)
        for row, architecture in enumerate(self.architectures):
            units = unit_layers(architecture.widths, self.capture)
            layer[row, : len(units)] = units
        return layer

    @cached_property
    def layer(self) -> Tensor:
        return upload(self.host_layer, self.hidden.device)

    @cached_property
    def depth(self) -> Tensor:
        """(B,): hidden layers in each network, kept or not."""
        return upload([len(architecture.widths) for architecture in self.architectures], self.hidden.device)

    def by_layer(self) -> tuple[Tensor, np.ndarray, np.ndarray]:
        """The responses as (B, L, K, R, F), for the most kept layers L and the widest layer K in the batch.

        With them come (B, L) arrays of each slot's width, and of its layer in the network. An unused slot has
        width 0, and what lies beyond a slot's width has no meaning.
        """
        kept = [
            [
                (width, depth)
                for depth, width in enumerate(each.widths)
                if self.capture.keeps(depth, len(each.widths))
            ]
            for each in self.architectures
        ]
        most = max(1, *map(len, kept))
        widths, depths = np.array([own + [(0, 0)] * (most - len(own)) for own in kept]).transpose(2, 0, 1)
        batch, units, *rest = self.hidden.shape
        widest = int(widths.max())
        if not widest:
            return self.hidden.new_zeros(batch, 1, 1, *rest), widths, depths
        if (widths == widest).all():
            return self.hidden.unflatten(1, (most, widest)), widths, depths
        starts = np.arange(batch)[:, None] * units + np.cumsum(widths, 1) - widths
        index = (starts[..., None] + np.arange(widest)) * (np.arange(widest) < widths[..., None])
        gathered = self.hidden.flatten(0, 1).index_select(0, upload(index.ravel(), self.hidden.device))
        return gathered.view(batch, most, widest, *rest), widths, depths

    def stored(self) -> Trace:
        """This trace as a cache holds it. Values beyond the stored type's range saturate."""
        dtype = getattr(torch, self.capture.dtype)
        limit = torch.finfo(dtype).max
        return replace(self, hidden=self.hidden.clamp(-limit, limit).to(dtype))


def merge(parts: Sequence[tuple[list[int], Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Join (rows, output, hidden) parts into a whole batch's output and hidden responses."""
    if len(parts) == 1:
        return parts[0][1:]
    units = max(hidden.shape[1] for _, _, hidden in parts)
    output = torch.cat([output for _, output, _ in parts])
    hidden = torch.cat([torch.nn.functional.pad(h, (0, 0, 0, 0, 0, units - h.shape[1])) for _, _, h in parts])
    order = upload(np.argsort(np.concatenate([rows for rows, _, _ in parts])), output.device)
    return output.index_select(0, order), hidden.index_select(0, order)
