"""Work out the order of a plain network's layers from their names and shapes, not from the file's order.

Names that differ only in their numbers go by those numbers. All else must follow from one layer's outputs
being the next one's inputs; where several orders allow that, none is chosen.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache, reduce
from itertools import permutations
from typing import NamedTuple

MAX_NAME_PATTERNS = 6  # such as "conv#" and "fc#" under one parent; all their orders are tried
MAX_NESTING = 32


class LayerChain(NamedTuple):
    """Layers in sequence, with the inputs of the first and the outputs of the last."""

    names: tuple[str, ...]
    inputs: Hashable
    outputs: Hashable


def _two_per_pair_of_ends(chains: Iterable[LayerChain]) -> list[LayerChain]:
    """Keep two chains for each input and output size, which is enough to show an ambiguity."""
    by_ends = defaultdict(list)
    for chain in chains:
        by_ends[chain.inputs, chain.outputs].append(chain)
    return [chain for same_ends in by_ends.values() for chain in same_ends[:2]]


def _join(first: list[LayerChain], second: list[LayerChain]) -> list[LayerChain]:
    """Return the chains that are one of `first` followed by one of `second`."""
    return _two_per_pair_of_ends(
        LayerChain(a.names + b.names, a.inputs, b.outputs)
        for a in first
        for b in second
        if a.outputs == b.inputs
    )


def _numbers_in(part: str) -> list[int]:
    return [int(number[:100]) for number in re.findall(r"\d+", part)]


def _orders(layers: Sequence[LayerChain], level: int) -> list[LayerChain]:
    """Return the orders of layers whose dotted names agree before the part at `level`."""
    if len(layers) == 1:
        return list(layers)
    children = defaultdict(list)
    for layer in layers:
        children["".join(layer.names[0].split(".")[level : level + 1])].append(layer)
    by_pattern = defaultdict(list)
    for part in sorted(children, key=_numbers_in):
        by_pattern[re.sub(r"\d+", "#", part)].append(children[part])
    if len(by_pattern) > MAX_NAME_PATTERNS or level > MAX_NESTING:
        return []
    blocks = [
        reduce(_join, (_orders(child, level + 1) for child in siblings)) for siblings in by_pattern.values()
    ]
    return _two_per_pair_of_ends(chain for order in permutations(blocks) for chain in reduce(_join, order))


@lru_cache(maxsize=1024)
def possible_orders(layers: tuple[LayerChain, ...]) -> list[LayerChain]:
    """Return the orders in which these one-layer chains can run. Of many, only some are listed."""
    return _orders(layers, 0)
