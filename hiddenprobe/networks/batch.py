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

Key = TypeVar("Key", bound=Hashable)


def upload(array: np.ndarray | Sequence[int], device: torch.device) -> Tensor:
    """Copy host indices to a device without waiting for the work queued on it."""
    tensor = torch.as_tensor(np.asarray(array))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def spans(values: Tensor, starts: np.ndarray, length: int) -> Tensor:
    """(len(starts), length): the run of `values` that begins at each start, in one call."""
    return values.unfold(0, length, 1).index_select(0, upload(starts, values.device))


def grouped(rows: Iterable[int], key: Callable[[int], Key]) -> dict[Key, list[int]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


@dataclass(frozen=True)
class NetworkBatch:
    """Network i lies in `values` from `offsets[i]`, as `layouts[i]` describes.

    Only `values` is on the device, and batches of a split share it. The rest stays on the host, so that
    deciding how to run a batch never waits for a GPU.
    """

    values: Tensor
    offsets: np.ndarray
    layouts: Sequence[Layout]

    @classmethod
    def of(cls, layouts: Sequence[Layout], weights: Sequence[np.ndarray]) -> NetworkBatch:
        """A batch from each network's flat weights, padded as its layout says."""
        offsets = np.cumsum([0, *map(len, weights)])[:-1]
        return cls(torch.from_numpy(np.concatenate(weights)), offsets, layouts)

    @classmethod
    def blank(cls, architecture: Architecture) -> NetworkBatch:
        """One network of zeros, for finding the shapes that a real one gives."""
        return cls.of([layout_of(architecture.model_dump_json())], [np.zeros(architecture.size, np.float32)])

    def __len__(self) -> int:
        return len(self.layouts)

    @property
    def architectures(self) -> list[Architecture]:
        return [layout.architecture for layout in self.layouts]

    def to(self, target: torch.device | torch.dtype | str) -> NetworkBatch:
        return NetworkBatch(self.values.to(target), self.offsets, self.layouts)

    def take(self, rows: np.ndarray) -> NetworkBatch:
        return NetworkBatch(self.values, self.offsets[rows], [self.layouts[row] for row in rows])

    def tensors(self, row: int) -> list[Tensor]:
        """One network's tensors at their true shapes."""
        layout, start = self.layouts[row], int(self.offsets[row])
        return layout.views(self.values[start : start + layout.starts[-1]])

    def stacked_slot(self, rows: Sequence[int], slot: int) -> Tensor:
        """One padded tensor from each of `rows`, which must agree on its shape."""
        shape = self.layouts[rows[0]].slots[slot]
        within = [self.layouts[row].starts[:-1][slot] for row in rows]
        return spans(self.values, self.offsets[list(rows)] + within, math.prod(shape)).view(len(rows), *shape)

    def alike(self) -> list[tuple[list[int], Architecture, list[Tensor]]]:
        """For each architecture present: its rows, and their true tensors stacked on a first axis."""
        return [
            (
                rows,
                layout.architecture,
                layout.views(spans(self.values, self.offsets[rows], layout.starts[-1])),
            )
            for layout, rows in grouped(range(len(self)), self.layouts.__getitem__).items()
        ]
