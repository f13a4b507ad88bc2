"""A batch of frozen networks. They are a model's input, never its parameters or buffers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.architecture_table import grouped, upload
from hiddenprobe.networks.layout import Layout


def _gather_spans(values: Tensor, starts: np.ndarray, length: int) -> Tensor:
    """Return (len(starts), length): the slice of `values` at each start, gathered in one call."""
    return values.unfold(0, length, 1).index_select(0, upload(starts, values.device))


@dataclass(frozen=True)
class NetworkBatch:
    """Networks as one flat tensor. Network i starts at `values[offsets[i]]`, as `layouts[i]` describes.

    Only `values` is on the device, and batches of a split share it. The rest stays on the host, so that
    deciding how to run a batch never waits for a GPU.
    """

    values: Tensor
    offsets: np.ndarray
    layouts: Sequence[Layout]

    @classmethod
    def of(cls, layouts: Sequence[Layout], weights: Sequence[np.ndarray]) -> NetworkBatch:
        """Build a batch from each network's flat weights, already padded as its layout says."""
        offsets = np.cumsum([0, *map(len, weights)])[:-1]
        return cls(torch.from_numpy(np.concatenate(weights)), offsets, layouts)

    @classmethod
    def blank(cls, architecture: Architecture) -> NetworkBatch:
        """Build a batch of one network of zeros, for finding the shapes that a real one gives."""
        return cls.of([Layout.unpadded(architecture)], [np.zeros(architecture.size, np.float32)])

    def __len__(self) -> int:
        return len(self.layouts)

    @property
    def architectures(self) -> Sequence[Architecture]:
        return [layout.architecture for layout in self.layouts]

    def to(self, target: torch.device | torch.dtype | str) -> NetworkBatch:
        return NetworkBatch(self.values.to(target), self.offsets, self.layouts)

    def take(self, rows: np.ndarray) -> NetworkBatch:
        """Return the networks in `rows` as a batch, without copying their weights."""
        return NetworkBatch(self.values, self.offsets[rows], [self.layouts[row] for row in rows])

    def tensors(self, row: int) -> Sequence[Tensor]:
        """Return one network's tensors at their unpadded shapes."""
        layout, start = self.layouts[row], int(self.offsets[row])
        return layout.views(self.values[start : start + layout.starts[-1]])

    def stacked_slot(self, rows: Sequence[int], slot: int) -> Tensor:
        """Stack one padded tensor from each of `rows`, which must agree on its shape."""
        shape = self.layouts[rows[0]].slots[slot]
        slot_starts = [self.layouts[row].starts[:-1][slot] for row in rows]
        stacked = _gather_spans(self.values, self.offsets[list(rows)] + slot_starts, math.prod(shape))
        return stacked.view(len(rows), *shape)

    def by_architecture(self) -> Iterable[tuple[list[int], Architecture, Sequence[Tensor]]]:
        """Return, for each layout present, its rows, its architecture, and their unpadded tensors stacked."""
        groups = []
        for layout, rows in grouped(range(len(self)), self.layouts.__getitem__).items():
            stacked = _gather_spans(self.values, self.offsets[rows], layout.starts[-1])
            groups.append((rows, layout.architecture, layout.views(stacked)))
        return groups

    # What methods that read weights use. A `ResidentBatch` can do these too, if its zoo has one shape.

    def by_shape(self) -> list[tuple[list[int], Architecture, list[Tensor]]]:
        """Return `by_architecture`, except that only the shapes of a group's architecture are to be used."""
        return [(rows, architecture, list(tensors)) for rows, architecture, tensors in self.by_architecture()]

    def wired_like(self) -> Sequence[Layout]:
        """Return for each network a layout with its shapes and connections, and perhaps other activations."""
        return self.layouts

    def device_offsets(self) -> Tensor:
        return upload(self.offsets, self.values.device)

    def constant(self, array: np.ndarray) -> Tensor:
        """Return on the device an array that was computed from `wired_like` alone."""
        return upload(array, self.values.device)

    def transformed(self, change: Callable[[list[Tensor]], Tensor]) -> NetworkBatch:
        """Return other weights for these architectures. `change` maps stacked tensors to (rows, size)."""
        groups, offsets, layouts, end = [], np.empty(len(self), np.int64), list(self.layouts), 0
        for rows, architecture, tensors in self.by_architecture():
            groups.append(change(list(tensors)).flatten())
            offsets[rows], end = end + architecture.size * np.arange(len(rows)), end + len(groups[-1])
            unpadded = Layout.unpadded(architecture)
            for row in rows:
                layouts[row] = unpadded
        return NetworkBatch(torch.cat(groups), offsets, layouts)
