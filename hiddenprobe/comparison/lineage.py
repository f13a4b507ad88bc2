"""Which networks came from which, by the units that they have in common."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from hiddenprobe.comparison.neighbours import Pairs

KIN = 0.3  # the least kinship of two networks of which one came from the other


class Parents(NamedTuple):
    parent: np.ndarray  # an index into the parents, or -1
    kinship: np.ndarray  # with the likeliest parent, even if that is too low
    # Its lead over the runner-up or over KIN, whichever is higher. For no parent: how far KIN is missed.
    margin: np.ndarray


class Families(NamedTuple):
    family: np.ndarray  # numbered from the largest, or -1 for a network without kin
    joined_to: np.ndarray  # the next network towards the middle of the family's tree, or -1


def find_parents(count: int, pairs: Pairs) -> Parents:
    """`pairs` join each of `count` networks with its candidates."""
    result = Parents(np.full(count, -1), np.zeros(count), np.zeros(count))
    for network, span in pairs.by_first():
        kinships = pairs.measures.kinship[span]
        best, *others = np.argsort(-kinships, kind="stable")
        result.kinship[network] = kinships[best]
        result.margin[network] = abs(kinships[best] - max([KIN, *kinships[others[:1]]]))
        if kinships[best] >= KIN:
            result.parent[network] = pairs.second[span][best]
    return result


def find_families(count: int, pairs: Pairs) -> Families:
    """Join kin by a spanning tree of the highest kinship. Traces do not tell which end is older."""
    kin = pairs.where(pairs.measures.kinship >= KIN)
    distances = 1.001 - kin.measures.kinship.astype(float)  # a distance of 0 would be no edge
    tree = csgraph.minimum_spanning_tree(
        sparse.csr_array((distances, (kin.first, kin.second)), (count, count))
    )
    tree = sparse.csr_array(tree + tree.T)
    labels = csgraph.connected_components(tree, directed=False)[1]
    sizes, closeness = np.bincount(labels), np.bincount(kin.second, kin.measures.kinship, count)
    result = Families(np.full(count, -1), np.full(count, -1))
    for number, label in enumerate(np.argsort(-sizes, kind="stable")[: (sizes > 1).sum()]):
        members = np.flatnonzero(labels == label)
        middle = int(closeness[members].argmax())
        towards = csgraph.breadth_first_order(tree[members][:, members], middle)[1]
        result.family[members] = number
        result.joined_to[members] = np.where(towards < 0, -1, members[towards.clip(min=0)])
    return result
