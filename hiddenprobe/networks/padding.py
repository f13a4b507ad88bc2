"""Choose a few layer shapes to which a mixed CNN zoo is padded.

A batch runs depth by depth with one call per shape present, so only layers at the same depth gain from
sharing a shape. Padding every layer to the largest would cost about nine times the arithmetic on Wild Park.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from hiddenprobe.networks.architectures import Architecture, Cnn, Shape

# Layers may share a shape only at one place: a depth, and a kernel parity, since kernels stay centred.
Place = tuple[int, int]
HEAD: Place = (-1, 0)


@dataclass(frozen=True)
class Padding:
    """The weight shapes chosen for each place, and padded over true multiply-adds."""

    classes: Mapping[Place, list[Shape]]
    waste: float

    def slots(self, architecture: Architecture) -> tuple[Shape, ...]:
        """The padded shape of each of the architecture's tensors."""
        slots: list[Shape] = []
        for place, shape, _ in _layers(architecture):
            slot = _smallest(self.classes[place], shape)
            slots += [slot, slot[:1]]
        return tuple(slots or architecture.tensors().values())


def choose_padding(zoo: Mapping[Architecture, int], max_waste: float) -> Padding:
    """Merge shapes, cheapest first, while the cost stays within `max_waste` times the true one."""
    uses: dict[Place, Counter[Shape]] = defaultdict(Counter)
    for architecture, count in zoo.items():
        for place, shape, positions in _layers(architecture):
            uses[place][shape] += count * positions
    true_cost = sum(math.prod(shape) * n for counts in uses.values() for shape, n in counts.items())

    classes = {place: Counter(counts) for place, counts in sorted(uses.items())}
    merges = {place: _cheapest_merge(counts) for place, counts in classes.items()}
    spare = (max_waste - 1) * true_cost
    while merges:
        place = min(merges, key=merges.__getitem__)
        extra, first, second = merges[place]
        if extra > spare:
            break
        spare -= extra
        counts = classes[place]
        together = counts.pop(first) + counts.pop(second)
        counts[tuple(map(max, first, second))] += together
        merges[place] = _cheapest_merge(counts)

    chosen = {place: sorted(counts) for place, counts in classes.items()}
    cost = sum(
        math.prod(_smallest(chosen[place], shape)) * n for place in uses for shape, n in uses[place].items()
    )
    return Padding(chosen, cost / true_cost if true_cost else 1.0)


def _layers(architecture: Architecture) -> Iterator[tuple[Place, Shape, int]]:
    """Each layer's place, its weight's shape, and how many positions it is applied at."""
    if isinstance(architecture, Cnn):
        *kernels, head = list(architecture.tensors().values())[::2]
        sizes = architecture.map_sizes(architecture.input_shape[1:])
        for depth, (shape, size) in enumerate(zip(kernels, sizes, strict=True)):
            yield (depth, shape[-1] % 2), shape, math.prod(size)
        yield HEAD, head, 1


def _smallest(classes: list[Shape], shape: Shape) -> Shape:
    return min((slot for slot in classes if tuple(map(max, slot, shape)) == slot), key=math.prod)


def _cheapest_merge(counts: Counter[Shape]) -> tuple[float, Shape, Shape]:
    shapes = sorted(counts)
    sides = np.array(shapes, float)
    uses = np.array([counts[shape] for shape in shapes], float)
    own = sides.prod(1) * uses
    extra = np.maximum(sides[:, None], sides).prod(2) * (uses[:, None] + uses) - own[:, None] - own
    np.fill_diagonal(extra, np.inf)
    first, second = np.unravel_index(extra.argmin(), extra.shape)
    return float(extra[first, second]), shapes[first], shapes[second]
