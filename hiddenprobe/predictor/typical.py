"""Responses that are typical of a zoo, and so say nothing about any one network. Letters are `Trace`'s."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from hiddenprobe.networks.trace import Trace

MIN_BLENDED, MIXED = 4, 16  # the real units behind a made-up one's values, and behind their order


class TypicalTrace(NamedTuple):
    """The mean outputs of some networks, and layers of made-up units that respond much as theirs do.

    A mean of hidden responses would not do. Units of different networks do not correspond, so their mean is
    flat, and a readout has never seen such a unit. Nor would real units, from which their weights follow.
    """

    output: Tensor  # (N, C)
    hidden: Tensor  # (U, R, F)
    layer: Tensor  # (U,)

    @classmethod
    def of(cls, traces: Iterable[Trace]) -> Self:
        outputs, units = [], defaultdict[int, list[Tensor]](list)
        for trace in traces:
            outputs.append(trace.output.float())
            for hidden, layers in zip(trace.hidden.cpu(), trace.layer.cpu(), strict=True):
                for layer in layers[layers >= 0].unique().tolist():
                    units[layer].append(hidden[layers == layer])
        made_up, layer_of_unit = [hidden[:0].float()], []
        for layer, by_network in sorted(units.items()):
            made_up.append(_blend(torch.cat(by_network), max(map(len, by_network))))
            layer_of_unit += [layer] * len(made_up[-1])
        return cls(torch.cat(outputs).mean(0).cpu(), torch.cat(made_up), torch.tensor(layer_of_unit).long())

    def blended(self) -> Self:
        """Return this with made-up units, in place of the real ones that it may hold."""
        layers = self.hidden.split(self.layer.unique_consecutive(return_counts=True)[1].tolist())
        return self._replace(
            hidden=torch.cat([self.hidden[:0].float(), *(_blend(units, len(units)) for units in layers)])
        )

    def hidden_like(self, trace: Trace) -> Tensor:
        """Return (B, U, R, F): a typical unit in place of each of the trace's, and zeros for its padding."""
        layers, rows = trace.layer.cpu(), torch.zeros(trace.layer.shape, dtype=torch.long)
        for layer in layers[layers >= 0].unique().tolist():
            distance = (self.layer - layer).abs()  # a network may be deeper than any that was seen
            typical_rows, is_in_layer = (distance == distance.min()).nonzero()[:, 0], layers == layer
            rows[is_in_layer] = typical_rows[(is_in_layer.cumsum(1) - 1)[is_in_layer] % len(typical_rows)]
        return self.hidden[rows].to(trace.hidden) * (trace.layer >= 0)[..., None, None]


def _blend(units: Tensor, width: int) -> Tensor:
    """Make up `width` units from a layer's (M, R, F) real ones.

    Each takes the mean of the sorted responses of some units of a like size. It gives the highest to the
    probe that a random mixture of all the units answers most, and so on down.
    """
    units, generator = units.float(), torch.Generator().manual_seed(0)
    by_size = units[units[..., 0].mean(1).argsort(stable=True)].sort(1).values
    kinds = by_size.tensor_split(max(1, min(width, len(units) // MIN_BLENDED)))
    values = torch.stack([kinds[unit * len(kinds) // width].mean(0) for unit in range(width)])
    mean = units.mean(0)
    # Without noise, a mixture of very few units would be one of them.
    noise = units.std(correction=0) * torch.randn(values.shape, generator=generator) / 2
    chosen = torch.randint(len(units), (MIXED, width), generator=generator)
    mixtures = mean + noise + sum(units[rows] - mean for rows in chosen) / MIXED**0.5
    return values.gather(1, mixtures.argsort(1).argsort(1))
