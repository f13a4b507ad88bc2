"""Responses that are typical of a zoo, and so say nothing about any one network. Letters are `Trace`'s."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from hiddenprobe.networks.trace import Trace


class TypicalTrace(NamedTuple):
    """The mean outputs of some networks, and layers whose units are taken from those networks in turn.

    A mean of hidden responses would not do. Units of different networks do not correspond, so their mean is
    flat, and a readout has never seen such a unit.
    """

    output: Tensor  # (N, C)
    hidden: Tensor  # (U, R, F)
    layer: Tensor  # (U,)

    @classmethod
    def of(cls, traces: Iterable[Trace]) -> Self:
        outputs, units = [], defaultdict[int, list[Tensor]](list)
        for trace in traces:
            outputs.append(trace.output.float())
            for hidden, layers in zip(trace.stored().hidden.cpu(), trace.layer.cpu(), strict=True):
                for layer in layers[layers >= 0].unique().tolist():
                    units[layer].append(hidden[layers == layer])
        mixed, layer_of_unit = [hidden[:0]], []
        for layer, networks in sorted(units.items()):
            for unit in range(max(map(len, networks))):
                wide_enough = [network for network in networks if unit < len(network)]
                mixed.append(wide_enough[unit % len(wide_enough)][unit, None])
                layer_of_unit.append(layer)
        return cls(torch.cat(outputs).mean(0).cpu(), torch.cat(mixed), torch.tensor(layer_of_unit).long())

    def hidden_like(self, trace: Trace) -> Tensor:
        """Return (B, U, R, F): a typical unit in place of each of the trace's, and zeros for its padding."""
        layers, rows = trace.layer.cpu(), torch.zeros(trace.layer.shape, dtype=torch.long)
        for layer in layers[layers >= 0].unique().tolist():
            distance = (self.layer - layer).abs()  # a network may be deeper than any that was seen
            typical_rows, is_in_layer = (distance == distance.min()).nonzero()[:, 0], layers == layer
            rows[is_in_layer] = typical_rows[(is_in_layer.cumsum(1) - 1)[is_in_layer] % len(typical_rows)]
        return self.hidden[rows].to(trace.hidden) * (trace.layer >= 0)[..., None, None]
