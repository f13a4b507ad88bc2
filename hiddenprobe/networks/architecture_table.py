"""A split's architectures as a table on the device, so that the host need not know what a batch holds.

A CUDA graph replays the operations that it recorded, so nothing in a step may depend on the host's view of
one batch. Code that needs facts about a batch's architectures gets them through the functions here, which
work alike on a list and on `ArchitectureRows`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.layout import Layout

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")
MAX_REPEATS = 8  # the most architectures for which a whole batch is run once each


class NeedsPlainPath(Exception):
    """The fast path cannot do this. The message is a clause that says why."""


def upload(array: np.ndarray | Sequence[int], device: torch.device) -> Tensor:
    """Copy host indices to a device without waiting for the work queued on it."""
    tensor = torch.as_tensor(np.asarray(array))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def grouped(rows: Iterable[int], key: Callable[[int], K]) -> dict[K, list[int]]:
    """Group the rows by `key`, keeping their order."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


class ArchitectureTable:
    """The distinct layouts of a split, and all that has been derived from them.

    Nothing is ever dropped from it, because a CUDA graph holds the addresses of its tensors.
    """

    def __init__(self, layouts: Sequence[Layout], device: torch.device) -> None:
        """`layouts` has one entry for each network."""
        numbers = {layout: number for number, layout in enumerate(dict.fromkeys(layouts))}
        self.layouts, self.device = list(numbers), device
        self.architectures = [layout.architecture for layout in self.layouts]
        self.numbers = upload([numbers[layout] for layout in layouts], device)
        self._derived: dict[Hashable, Any] = {}

    def rows(self, rows: Tensor) -> ArchitectureRows:
        return ArchitectureRows(self, self.numbers.index_select(0, rows))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gave the first time that `key` was asked for."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]


@dataclass(frozen=True)
class ArchitectureRows(Sequence[Any]):
    """The architectures, or layouts, of a batch. Only the device knows which they are."""

    table: ArchitectureTable
    numbers: Tensor  # (B,) indices into the table's layouts

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> NoReturn:
        raise NeedsPlainPath("the method looks at each network's architecture on the host")

    def masks(self) -> Iterator[tuple[Layout, Tensor]]:
        """Yield each of the table's layouts, and (B,) whether a network has it."""
        if len(self.table.layouts) > MAX_REPEATS:
            raise NeedsPlainPath(f"the zoo has more than {MAX_REPEATS} architectures that must run apart")
        for number, layout in enumerate(self.table.layouts):
            yield layout, self.numbers == number


def possible(architectures: Sequence[Architecture]) -> Sequence[Architecture]:
    """Return every architecture that the batch may hold, some perhaps more than once."""
    return architectures.table.architectures if isinstance(architectures, ArchitectureRows) else architectures


def derive(architectures: Sequence[Architecture], function: Callable[..., T], *arguments: Hashable) -> T:
    """Return `function(possible(architectures), *arguments)`. A table computes it once."""
    if isinstance(architectures, ArchitectureRows):
        table = architectures.table
        return table.once((function, *arguments), lambda: function(table.architectures, *arguments))
    return function(architectures, *arguments)


def describe_each(
    architectures: Sequence[Architecture],
    device: torch.device,
    describe: Callable[..., Any],
    *arguments: Hashable,
    fill: int = 0,
) -> Tensor:
    """Return (B, longest, ...): the array `describe(architecture, *arguments)` of each network.

    Shorter arrays are continued with `fill`. `describe` must be the same object in every call.
    """
    described = derive(architectures, _stack_descriptions, device, describe, arguments, fill)
    if isinstance(architectures, ArchitectureRows):
        return described.index_select(0, architectures.numbers)
    return described


def _stack_descriptions(
    architectures: Sequence[Architecture],
    device: torch.device,
    describe: Callable[..., Any],
    arguments: tuple[Hashable, ...],
    fill: int,
) -> Tensor:
    arrays = [np.asarray(describe(architecture, *arguments)) for architecture in architectures]
    longest = max(arrays, key=len)
    stacked = np.full((len(arrays), *longest.shape), fill, longest.dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return upload(stacked, device)


def map_architectures(
    architectures: Sequence[Architecture], function: Callable[..., Tensor], *batched: Tensor
) -> Tensor:
    """Return each network's row of `function(architecture, *rows of batched)`, which takes no gradient."""
    if isinstance(architectures, ArchitectureRows):
        (first, _), *others = architectures.masks()
        result = function(first.architecture, *batched)
        for layout, mask in others:
            result = select(mask, function(layout.architecture, *batched), result)
        return result
    groups = grouped(range(len(architectures)), architectures.__getitem__)
    indices = [upload(rows, batched[0].device) for rows in groups.values()]
    parts = [
        function(architecture, *(tensor[index] for tensor in batched))
        for architecture, index in zip(groups, indices, strict=True)
    ]
    return torch.cat(parts)[torch.cat(indices).argsort()]


def select(mask: Tensor, chosen: Tensor, others: Tensor) -> Tensor:
    """Return the rows of `chosen` where the (B,) `mask` is true, and of `others` elsewhere."""
    return chosen.where(mask.view(-1, *[1] * (chosen.ndim - 1)), others)
