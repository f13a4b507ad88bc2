"""Choose a few layer shapes to which a mixed CNN zoo is padded.

A batch runs depth by depth with one call per shape present, so only layers at the same depth gain from
sharing a shape. Padding every layer to the largest would cost about nine times the arithmetic on Wild Park.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from hiddenprobe.networks.architecture import Architecture, Shape
from hiddenprobe.networks.registry import get_family

Position = tuple[int, int]  # as in `PaddedLayer`


@dataclass(frozen=True)
class Padding:
    """The weight shapes chosen for each position. `waste` is the ratio of padded to true multiply-adds."""

    classes: Mapping[Position, list[Shape]]
    waste: float

    def slots(self, architecture: Architecture) -> tuple[Shape, ...]:
        """Return the padded shape of each of the architecture's tensors."""
        slots: list[Shape] = []
        for position, shape, _ in get_family(architecture.family).padded_layers(architecture):
            slot = _smallest_slot(self.classes[position], shape)
            slots += [slot, slot[:1]]
        return tuple(slots or architecture.tensors().values())


def choose_padding(zoo: Mapping[Architecture, int], max_waste: float) -> Padding:
    """Merge shapes, cheapest first, while the cost stays within `max_waste` times the true one."""
    uses: dict[Position, Counter[Shape]] = defaultdict(Counter)
    for architecture, count in zoo.items():
        for position, shape, applications in get_family(architecture.family).padded_layers(architecture):
            uses[position][shape] += count * applications
    true_cost = sum(math.prod(shape) * times for counts in uses.values() for shape, times in counts.items())

    classes = {position: Counter(counts) for position, counts in sorted(uses.items())}
    merges = {position: _cheapest_merge(counts) for position, counts in classes.items()}
    budget = (max_waste - 1) * true_cost
    while merges:
        position = min(merges, key=merges.__getitem__)
        extra_cost, first, second = merges[position]
        if extra_cost > budget:
            break
        budget -= extra_cost
        counts = classes[position]
        merged_uses = counts.pop(first) + counts.pop(second)
        counts[tuple(map(max, first, second))] += merged_uses
        merges[position] = _cheapest_merge(counts)

    chosen = {position: sorted(counts) for position, counts in classes.items()}
    cost = sum(
        math.prod(_smallest_slot(chosen[position], shape)) * times
        for position in uses
        for shape, times in uses[position].items()
    )
    return Padding(chosen, cost / true_cost if true_cost else 1.0)


def _smallest_slot(classes: list[Shape], shape: Shape) -> Shape:
    return min((slot for slot in classes if tuple(map(max, slot, shape)) == slot), key=math.prod)


def _cheapest_merge(counts: Counter[Shape]) -> tuple[float, Shape, Shape]:
    """Return the fewest multiply-adds that merging two shapes adds, and those shapes."""
    shapes = sorted(counts)
    sides = np.array(shapes, float)
    uses = np.array([counts[shape] for shape in shapes], float)
    costs = sides.prod(1) * uses
    extra_costs = np.maximum(sides[:, None], sides).prod(2) * (uses[:, None] + uses) - costs[:, None] - costs
    np.fill_diagonal(extra_costs, np.inf)
    first, second = np.unravel_index(extra_costs.argmin(), extra_costs.shape)
    return float(extra_costs[first, second]), shapes[first], shapes[second]
