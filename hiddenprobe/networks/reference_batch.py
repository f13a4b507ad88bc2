"""A batch of networks whose family opens their files itself, one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.layout import Layout
from hiddenprobe.networks.references import Reference
from hiddenprobe.networks.registry import get_family


class LazyTensors(Sequence[Tensor]):
    """A network's tensors, each of which is computed when it is asked for and not kept."""

    def __init__(self, count: int, compute: Callable[[int], Tensor]) -> None:
        self.count_of_tensors, self.compute = count, compute

    def __len__(self) -> int:
        return self.count_of_tensors

    def __getitem__(self, index: Any) -> Any:
        return self.compute(range(len(self))[index])


def all_zeros(shape: Sequence[int], device: torch.device) -> Tensor:
    """Return a tensor of zeros that takes no memory, and that `without_repeats` makes small."""
    return torch.zeros((), device=device).expand(shape)


def without_repeats(tensor: Tensor) -> Tensor:
    """Return the tensor, with one entry on each axis along which it was merely expanded."""
    return tensor[tuple(slice(None) if stride else slice(1) for stride in tensor.stride())]


@dataclass(frozen=True)
class ReferenceBatch(NetworkBatch):
    """Networks as references. `values` is empty, and only says which device they are to run on."""

    references: Sequence[Reference]

    @classmethod
    def of_references(cls, layouts: Sequence[Layout], references: Sequence[Reference]) -> ReferenceBatch:
        return cls(torch.empty(0), np.zeros(len(layouts), np.int64), layouts, references)

    def to(self, target: torch.device | torch.dtype | str) -> ReferenceBatch:
        return replace(self, values=self.values.to(target))

    def take(self, rows: np.ndarray) -> ReferenceBatch:
        layouts, references = [self.layouts[row] for row in rows], [self.references[row] for row in rows]
        return ReferenceBatch(self.values, self.offsets[rows], layouts, references)

    def tensors(self, row: int) -> Sequence[Tensor]:
        architecture = self.layouts[row].architecture
        family = get_family(architecture.family)
        return family.read_tensors(architecture, self.references[row], self.values.device)

    def by_architecture(self) -> Iterator[tuple[list[int], Architecture, Sequence[Tensor]]]:
        """Yield each network as a group of its own."""
        for row, architecture in enumerate(self.architectures):
            yield [row], architecture, _as_stacks_of_one(self.tensors(row))


def _as_stacks_of_one(tensors: Sequence[Tensor]) -> LazyTensors:
    return LazyTensors(len(tensors), lambda slot: tensors[slot][None])
