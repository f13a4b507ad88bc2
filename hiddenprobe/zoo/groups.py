"""Which labelled networks must lie on one side of a split: equal ones, a user's groups, and near copies."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from hiddenprobe.core.errors import InputError, warning_about
from hiddenprobe.core.keys import digest
from hiddenprobe.zoo.inventory import Inventory, NetworkFacts
from hiddenprobe.zoo.labels import LabelRow, ZooLabels, labelled_networks
from hiddenprobe.zoo.near_copies import MIN_GROUPS, near_copies
from hiddenprobe.zoo.splits import TooFewGroups

GIVE_GROUPS = (
    "name each one's training run in a column 'group' of the labels, or in the argument `groups` of `fit`"
)


def with_groups(inventory: Inventory, labels: ZooLabels) -> tuple[ZooLabels, list[str]]:
    """Return the usable networks' labels with their final groups, and what the user must be told of those."""
    networks = sorted(labelled_networks(inventory, labels), key=lambda facts: facts.digest)
    rows = [labels.by_name[facts.name] for facts in networks]
    _refuse_parted_duplicates(networks, rows, labels.origin)
    keys: list[list[Hashable]] = [[row.group for row in rows], [facts.digest for facts in networks]]
    groups, warnings = _merged(rows, keys), []
    if not all(row.has_group for row in rows):
        copies = _near_copies_of(networks, rows)
        found = _merged(rows, [*keys, list(zip(copies, (row.split for row in rows), strict=True))])
        count = len(set(found))
        summary = (
            "Near copies, such as the checkpoints of one run, are kept together: "
            f"the {len(rows):,} networks form {count:,} {'group' if count == 1 else 'groups'}"
        )
        is_too_few = count < min(MIN_GROUPS, len(set(groups)))
        if is_too_few and not labels.has_splits:
            raise TooFewGroups(
                f"{summary}, which is too few to measure a fit on. Add other runs. Or, if these are separate "
                f"runs already, {GIVE_GROUPS}."
            )
        if count < len(set(groups)) and not is_too_few:
            groups, warnings = found, [f"{summary}. To choose the groups yourself, {GIVE_GROUPS}."]
        warnings += _parted_near_copies(rows, copies)
    grouped = [row._replace(group=group) for row, group in zip(rows, groups, strict=True)]
    return replace(labels, rows=sorted(grouped, key=lambda row: row.name)), warnings


def _near_copies_of(networks: Sequence[NetworkFacts], rows: Sequence[LabelRow]) -> list[Hashable]:
    """Return a key for each row. The user's groups stand, unless a network without one is near them."""
    numbers = near_copy_numbers(networks)
    wanted = {number for number, row in zip(numbers, rows, strict=True) if not row.has_group}
    return [
        number if number in wanted else facts.name for number, facts in zip(numbers, networks, strict=True)
    ]


def near_copy_numbers(networks: Sequence[NetworkFacts]) -> list[int]:
    """Return a number for each network, which its near copies share."""
    distinct = {
        facts.sketch: facts.architecture for facts in sorted(networks, key=lambda facts: facts.digest)
    }  # equal networks count once
    sketches = np.frombuffer(b"".join(distinct), np.float32).reshape(len(distinct), -1)
    shape_of = {architecture: digest(architecture.tensors()) for architecture in set(distinct.values())}
    shapes = np.unique([shape_of[each] for each in distinct.values()], return_inverse=True)[1]
    number_of = dict(zip(distinct, near_copies(sketches, shapes).tolist(), strict=True))
    return [number_of[facts.sketch] for facts in networks]


def _merged(rows: Sequence[LabelRow], keys: Sequence[Sequence[Hashable]]) -> list[str]:
    """Join rows that share any of their keys. A group is named after the first of those that it joins."""
    from scipy.cluster.hierarchy import DisjointSet

    joined = DisjointSet(range(len(rows)))
    for column in keys:
        first_with: dict[Hashable, int] = {}
        for index, key in enumerate(column):
            joined.merge(index, first_with.setdefault(key, index))
    names = {
        joined[min(members)]: min(rows[index].group for index in members) for members in joined.subsets()
    }
    return [names[joined[index]] for index in range(len(rows))]


def _refuse_parted_duplicates(
    networks: Sequence[NetworkFacts], rows: Sequence[LabelRow], origin: str
) -> None:
    first_with: dict[Hashable, LabelRow] = {}
    for facts, row in zip(networks, rows, strict=True):
        if (first := first_with.setdefault(facts.digest, row)).split != row.split:
            raise InputError(
                f"{origin}: {first.name} is in the {first.split} split and {row.name} in {row.split}, "
                "but they have equal weights. Put them in one split, or leave one out."
            )


def _parted_near_copies(rows: Sequence[LabelRow], copies: Sequence[Hashable]) -> list[str]:
    splits_of = defaultdict(set)
    for row, key in zip(rows, copies, strict=True):
        splits_of[key].add(row.split)
    parted = [
        row.name
        for row, key in zip(rows, copies, strict=True)
        if {"train", row.split} <= splits_of[key] and row.split != "train"
    ]
    clause = "your split is kept, but scores may be too high, since these have a near copy in the train split"
    return [warning_about(clause, sorted(parted))] if parted else []
