"""Batches of a split that lies on the device, chosen by a tensor of rows that the host never reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.architecture_table import (
    ArchitectureRows,
    ArchitectureTable,
    NeedsPlainPath,
    derive,
    select,
    upload,
)
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.layout import Layout


@dataclass(frozen=True)
class ResidentBatch(NetworkBatch):
    """A batch whose offsets and layouts are on the device. Reading them on the host raises NeedsPlainPath."""

    offsets: Any  # a (B,) tensor
    layouts: ArchitectureRows
    example_offsets: Sequence[int]  # of one network for each of the table's layouts

    @property
    def architectures(self) -> ArchitectureRows:
        return self.layouts

    def run_each_architecture(
        self, forward: Callable[[Any, list[Tensor]], tuple[Tensor, Tensor]]
    ) -> tuple[Tensor, Tensor]:
        """Run every architecture at the whole batch's size, and keep each network's own results.

        The networks of other architectures are replaced by an example, whose results are dropped.
        """
        results = []
        for (layout, mask), example in zip(self.layouts.masks(), self.example_offsets, strict=True):
            tensors = self._stacked(layout, self.offsets.where(mask, example))
            results.append((mask, *forward(layout.architecture, tensors)))
        units = max(hidden.shape[1] for _, _, hidden in results)

        def padded(hidden: Tensor) -> Tensor:
            missing = units - hidden.shape[1]
            return functional.pad(hidden, (0, 0, 0, 0, 0, missing)) if missing else hidden

        _, output, hidden = results[0]
        hidden = padded(hidden)
        for mask, other_output, other_hidden in results[1:]:
            output, hidden = select(mask, other_output, output), select(mask, padded(other_hidden), hidden)
        return output, hidden

    def by_shape(self) -> list[tuple[list[int], Architecture, list[Tensor]]]:
        layout = self._only_shape()
        return [(list(range(len(self))), layout.architecture, self._stacked(layout, self.offsets))]

    def wired_like(self) -> Sequence[Layout]:
        if derive(self.layouts, _count_wirings) > 1:
            raise NeedsPlainPath("the networks' residual connections differ, and the method follows them")
        return [self._only_shape()] * len(self)

    def device_offsets(self) -> Tensor:
        return self.offsets

    def constant(self, array: np.ndarray) -> Tensor:
        key = array.dtype.str, array.shape, array.tobytes()
        return self.layouts.table.once(key, lambda: upload(array, self.values.device))

    def transformed(self, change: Callable[[list[Tensor]], Tensor]) -> ResidentBatch:
        ((_, architecture, tensors),) = self.by_shape()
        offsets = torch.arange(len(self), device=self.values.device) * architecture.size
        examples = [0] * len(self.example_offsets)  # with one shape, any network is an example of all
        return replace(self, values=change(tensors).flatten(), offsets=offsets, example_offsets=examples)

    def _stacked(self, layout: Layout, offsets: Tensor) -> list[Tensor]:
        return layout.views(self.values.unfold(0, layout.starts[-1], 1).index_select(0, offsets))

    def _only_shape(self) -> Layout:
        table = self.layouts.table
        if not table.once("has one shape", lambda: _have_one_unpadded_shape(table.layouts)):
            raise NeedsPlainPath("the networks differ in shape, and the method reads their weights")
        return table.layouts[0]


def _have_one_unpadded_shape(layouts: Sequence[Layout]) -> bool:
    return all(layout.slots == layouts[0].slots and not any(layout.windows) for layout in layouts)


def _count_wirings(architectures: Sequence[Architecture]) -> int:
    return len({architecture.residuals for architecture in architectures})


class ResidentNetworks:
    """A function from a tensor of rows to their batch. Its table is built and uploaded on first use."""

    def __init__(self, networks: NetworkBatch) -> None:
        self.networks = networks

    @cached_property
    def _parts(self) -> tuple[ArchitectureTable, Tensor, list[int]]:
        networks = self.networks
        table = ArchitectureTable(networks.layouts, networks.values.device)
        examples = dict(zip(networks.layouts, networks.offsets.tolist(), strict=True))
        return table, networks.device_offsets(), [examples[layout] for layout in table.layouts]

    def __call__(self, rows: Tensor) -> ResidentBatch:
        table, offsets, examples = self._parts
        return ResidentBatch(self.networks.values, offsets.index_select(0, rows), table.rows(rows), examples)


def as_resident(networks: NetworkBatch) -> ResidentBatch:
    """Return the same networks as a resident batch, with a table of their own."""
    return ResidentNetworks(networks)(torch.arange(len(networks), device=networks.values.device))
