"""A batch of frozen networks. They are a model's input, never its parameters or buffers."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.layout import Layout, layout_of

K = TypeVar("K", bound=Hashable)


def upload(array: np.ndarray | Sequence[int], device: torch.device) -> Tensor:
    """Copy host indices to a device without waiting for the work queued on it."""
    tensor = torch.as_tensor(np.asarray(array))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def _gather_spans(values: Tensor, starts: np.ndarray, length: int) -> Tensor:
    """Return (len(starts), length): the slice of `values` at each start, gathered in one call."""
    return values.unfold(0, length, 1).index_select(0, upload(starts, values.device))


def grouped(rows: Iterable[int], key: Callable[[int], K]) -> dict[K, list[int]]:
    """Group the rows by `key`, keeping their order."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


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
        return cls.of([layout_of(architecture.model_dump_json())], [np.zeros(architecture.size, np.float32)])

    def __len__(self) -> int:
        return len(self.layouts)

    @property
    def architectures(self) -> list[Architecture]:
        return [layout.architecture for layout in self.layouts]

    def to(self, target: torch.device | torch.dtype | str) -> NetworkBatch:
        return NetworkBatch(self.values.to(target), self.offsets, self.layouts)

    def take(self, rows: np.ndarray) -> NetworkBatch:
        """Return the networks in `rows` as a batch, without copying their weights."""
        return NetworkBatch(self.values, self.offsets[rows], [self.layouts[row] for row in rows])

    def tensors(self, row: int) -> list[Tensor]:
        """Return one network's tensors at their unpadded shapes."""
        layout, start = self.layouts[row], int(self.offsets[row])
        return layout.views(self.values[start : start + layout.starts[-1]])

    def stacked_slot(self, rows: Sequence[int], slot: int) -> Tensor:
        """Stack one padded tensor from each of `rows`, which must agree on its shape."""
        shape = self.layouts[rows[0]].slots[slot]
        slot_starts = [self.layouts[row].starts[:-1][slot] for row in rows]
        return _gather_spans(self.values, self.offsets[list(rows)] + slot_starts, math.prod(shape)).view(
            len(rows), *shape
        )

    def by_architecture(self) -> list[tuple[list[int], Architecture, list[Tensor]]]:
        """Return, for each layout present, its rows, its architecture, and their unpadded tensors stacked."""
        return [
            (
                rows,
                layout.architecture,
                layout.views(_gather_spans(self.values, self.offsets[rows], layout.starts[-1])),
            )
            for layout, rows in grouped(range(len(self)), self.layouts.__getitem__).items()
        ]
