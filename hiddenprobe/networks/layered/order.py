"""The order of a plain network's layers, from their names and shapes. A file's alike order means nothing.

Names that differ only in their numbers go by those numbers. All else must follow from one layer's outputs
being the next one's inputs; where several orders allow that, none is chosen.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import lru_cache, reduce
from itertools import permutations
from typing import NamedTuple

MOST_KINDS = 6  # of names under one parent, whose every order is tried
MOST_LEVELS = 32


class Chain(NamedTuple):
    """Layers in a row, with what enters the first and what leaves the last."""

    names: tuple[str, ...]
    enters: Hashable
    leaves: Hashable


def _two_per_pair_of_ends(chains: Iterable[Chain]) -> list[Chain]:
    """Two chains between the same ends already show that the order is open."""
    by_ends = defaultdict(list)
    for chain in chains:
        by_ends[chain.enters, chain.leaves].append(chain)
    return [chain for alike in by_ends.values() for chain in alike[:2]]


def _joined(first: list[Chain], second: list[Chain]) -> list[Chain]:
    return _two_per_pair_of_ends(
        Chain(a.names + b.names, a.enters, b.leaves) for a in first for b in second if a.leaves == b.enters
    )


def _numbers(part: str) -> list[int]:
    return [int(number[:100]) for number in re.findall(r"\d+", part)]


def _orders(layers: Sequence[Chain], level: int) -> list[Chain]:
    if len(layers) == 1:
        return list(layers)
    children = defaultdict(list)
    for layer in layers:
        children["".join(layer.names[0].split(".")[level : level + 1])].append(layer)
    kinds = defaultdict(list)
    for part in sorted(children, key=_numbers):
        kinds[re.sub(r"\d+", "#", part)].append(children[part])
    if len(kinds) > MOST_KINDS or level > MOST_LEVELS:
        return []
    blocks = [reduce(_joined, (_orders(child, level + 1) for child in alike)) for alike in kinds.values()]
    return _two_per_pair_of_ends(chain for order in permutations(blocks) for chain in reduce(_joined, order))


@lru_cache(maxsize=1024)
def possible_orders(layers: tuple[Chain, ...]) -> list[Chain]:
    """`layers` are chains of one layer each."""
    return _orders(layers, 0)
