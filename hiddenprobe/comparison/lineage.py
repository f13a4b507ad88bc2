"""How networks are related, and in which families. No claim is stronger than its evidence."""

from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph
from torch import Tensor

from hiddenprobe.comparison.identity import Equality, content_key, equality
from hiddenprobe.comparison.members import Member
from hiddenprobe.comparison.neighbours import (
    NEIGHBOURS,
    Pairs,
    Progress,
    likely_pairs,
    measure_pairs,
    sketches_of,
)
from hiddenprobe.comparison.origins import direction
from hiddenprobe.comparison.thresholds import Strangers

MAX_COPIES_TRIED = 8  # of those with one content key that turn out to differ


class Relation(IntEnum):
    """Of a pair's first network to its second, from the weakest claim up."""

    NONE = 0
    RELATED = 1
    DERIVED = 2
    SAME_RESPONSES = 3
    IDENTICAL = 4

    @property
    def word(self) -> str | None:
        return self.name.lower() if self else None


class Families(NamedTuple):
    family: np.ndarray  # numbered from the largest, or -1 for a network without relatives
    joined_by: np.ndarray  # its pair with the next network towards the middle of the family's tree, or -1


class Lineage(NamedTuple):
    """The last four have an entry for each network. An entry is an index into `pairs`, or -1."""

    sketches: list[Tensor]  # by which the pairs were found
    pairs: Pairs
    relations: np.ndarray  # of each pair
    families: Families
    nearest: np.ndarray
    duplicate: np.ndarray
    candidate: np.ndarray  # its likeliest parent, even if that is no relative
    runner_up: np.ndarray


def trace_lineage(members: Sequence[Member], count: int, strangers: Strangers, progress: Progress) -> Lineage:
    """The first `count` members are the networks, and the rest are the candidates for their parents."""
    sketches, networks, candidates = sketches_of(members), np.arange(count), np.arange(count, len(members))
    wanted = [likely_pairs(sketches, networks, among) for among in (networks, candidates)]
    wanted += [_equal_pairs(members, count), _stated_pairs(members, count)]
    pairs = measure_pairs(members, np.unique(np.concatenate(wanted), axis=0), strangers, progress)
    relations = _relations(members, pairs)
    families = _families(count, pairs, relations)
    # In a large family, all of a network's neighbours may be near copies that hide its other relatives.
    while len(outward := _outward_pairs(sketches, families.family)):
        further = measure_pairs(members, outward, strangers)
        further_relations = _relations(members, further)
        related = np.flatnonzero(further_relations)
        if not len(related):
            break
        pairs = Pairs(*map(np.concatenate, zip(pairs, further.take(related), strict=True)))
        relations = np.concatenate([relations, further_relations[related]])
        families = _families(count, pairs, relations)

    is_candidate = pairs.second >= count
    # Nearness is symmetric, so a direction plays no part in it.
    undirected = np.where(relations == Relation.DERIVED, Relation.RELATED, relations)
    nearest = _best(count, pairs, ~is_candidate, [pairs.similarity, undirected])
    nearest[[member.has_diverged for member in members[:count]]] = -1
    candidate = _best(count, pairs, is_candidate, [pairs.closeness, relations])
    is_candidate[candidate[candidate >= 0]] = False
    runner_up = _best(count, pairs, is_candidate, [pairs.closeness])
    duplicate = _best(count, pairs, relations == Relation.IDENTICAL, [-pairs.second])
    return Lineage(sketches, pairs, relations, families, nearest, duplicate, candidate, runner_up)


def _best(count: int, pairs: Pairs, is_allowed: np.ndarray, scores: list[np.ndarray]) -> np.ndarray:
    """Return each network's allowed pair of the highest score. The last of the scores counts first."""
    rows = np.flatnonzero(is_allowed)
    rows = rows[np.lexsort([-score[rows] for score in scores])]
    networks, firsts = np.unique(pairs.first[rows], return_index=True)
    best = np.full(count, -1)
    best[networks] = rows[firsts]
    return best


def _equal_pairs(members: Sequence[Member], count: int) -> np.ndarray:
    """Pair each network with the first few that may have equal weights, however many neighbours it has."""
    by_content = defaultdict(list)
    for index, member in enumerate(members):
        if member.fingerprint.matrices:
            by_content[content_key(member.fingerprint)].append(index)
    pairs = [
        (index, other)
        for alike in by_content.values()
        for index in alike
        for other in {*alike[:MAX_COPIES_TRIED], alike[-1]}
        if other != index < count
    ]
    return np.array(pairs, int).reshape(-1, 2)


def _stated_pairs(members: Sequence[Member], count: int) -> np.ndarray:
    """Pair each network with those that it names as its base."""
    by_alias = {
        alias: index for index, each in enumerate(members) for alias in each.origin.statements.aliases
    }
    pairs = [
        (index, by_alias[base])
        for index, member in enumerate(members[:count])
        for base in member.origin.statements.bases
        if base in by_alias
    ]
    return np.array(pairs, int).reshape(-1, 2)


def _outward_pairs(sketches: list[Tensor], family: np.ndarray) -> np.ndarray:
    """Pair a few members of each large family with their nearest outside it."""
    large = np.flatnonzero(np.bincount(family + 1)[1:] > NEIGHBOURS // 2)
    ends = [np.flatnonzero(family == number)[end] for number in large for end in (0, -1)]
    return likely_pairs(sketches, np.array(ends, int), np.arange(len(family)), family)


def _relations(members: Sequence[Member], pairs: Pairs) -> np.ndarray:
    relations = (pairs.by_responses | pairs.by_weights) * int(Relation.RELATED)
    for row, (own, other) in enumerate(zip(pairs.first.tolist(), pairs.second.tolist(), strict=True)):
        first, second = members[own], members[other]
        if first.has_diverged or second.has_diverged:
            continue
        respond_alike = pairs.similarity[row] > 0.995 and _have_same_outputs(first, second)
        if equal_weights(first, second):
            relations[row] = Relation.IDENTICAL if _may_be_identical(first, second) else Relation.RELATED
        if respond_alike and relations[row] != Relation.IDENTICAL:
            relations[row] = Relation.SAME_RESPONSES
        elif relations[row] == Relation.RELATED and direction(first.origin, second.origin):
            relations[row] = Relation.DERIVED
    return relations


def equal_weights(first: Member, second: Member) -> Equality | None:
    if first.fingerprint.digests.max(initial=0) != second.fingerprint.digests.max(initial=0):
        return None
    return equality(first.fingerprint, second.fingerprint, _have_same_outputs(first, second))


def _may_be_identical(first: Member, second: Member) -> bool:
    """Equal weights make another network with another activation, or as an adapter of another base."""
    if first.has_responses and second.has_responses:
        return _have_same_outputs(first, second, 1e-2)  # differences from a base are coarsely rounded
    adapters = {first.origin.statements.adapter, second.origin.statements.adapter}
    return len(adapters - {None}) < 2


def _have_same_outputs(first: Member, second: Member, tolerance: float = 1e-4) -> bool:
    if not (first.has_responses and second.has_responses):
        return False
    output, other = first.signature.output.double(), second.signature.output.double()
    return output.shape == other.shape and bool((output - other).norm() <= tolerance * output.norm())


def _families(count: int, pairs: Pairs, relations: np.ndarray) -> Families:
    """Join relatives by the spanning tree of the closest. It does not say which end is older."""
    rows = np.flatnonzero((relations > 0) & (pairs.second < count))
    rows = rows[np.unique(np.stack([pairs.first, pairs.second], 1)[rows], axis=0, return_index=True)[1]]
    first, second = pairs.first[rows], pairs.second[rows]
    closeness = np.where(relations[rows] > Relation.DERIVED, 1, pairs.closeness[rows])
    distances = sparse.csr_array((1.001 - closeness, (first, second)), (count, count))  # 0 would be no edge
    tree = csgraph.minimum_spanning_tree(distances)
    tree = sparse.csr_array(tree + tree.T)
    labels = csgraph.connected_components(tree, directed=False)[1]
    sizes, centrality = np.bincount(labels), np.bincount(second, closeness, count)
    pair_of = dict(zip(zip(second.tolist(), first.tolist(), strict=True), rows, strict=True))
    pair_of |= dict(zip(zip(first.tolist(), second.tolist(), strict=True), rows, strict=True))
    result = Families(np.full(count, -1), np.full(count, -1))
    for number, label in enumerate(np.argsort(-sizes, kind="stable")[: (sizes > 1).sum()]):
        inside = np.flatnonzero(labels == label)
        middle = int(centrality[inside].argmax())
        towards = csgraph.breadth_first_order(tree[inside][:, inside], middle)[1]
        result.family[inside] = number
        for network, above in zip(inside, towards, strict=True):
            if above >= 0:
                result.joined_by[network] = pair_of[network, inside[above]]
    return result
