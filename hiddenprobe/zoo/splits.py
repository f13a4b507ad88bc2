"""Split a zoo by group, stratified by label."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.zoo.labels import ZooLabels
from hiddenprobe.zoo.table import SPLITS

SPLIT_NAMES = {"training": "train", "testing": "test"} | dict.fromkeys(("valid", "validation", "dev"), "val")


def split_named(cell: object, where: str) -> str:
    """Return the split that a user's word means. An error begins with `where`."""
    spelled = str(cell).casefold()
    if (split := SPLIT_NAMES.get(spelled, spelled)) not in SPLITS:
        raise InputError(f"{where}: {unknown('split', spelled, SPLITS)}")
    return split


class TooFewGroups(InputError):
    """No splits can be drawn that would measure a fit."""


def check_fills_splits(labels: ZooLabels, fractions: Mapping[str, float]) -> None:
    if (count := len({row.group for row in labels.rows})) < sum(map(bool, fractions.values())):
        raise TooFewGroups(
            f"{labels.origin}: {count} groups are too few to fill the splits. Networks with equal weights "
            "count as one."
        )


def split_zoo(labels: ZooLabels, fractions: Mapping[str, float], seed: int) -> ZooLabels:
    """Return the labels with splits that are drawn by group. `fractions` are those of the groups."""
    groups, task = [row.group for row in labels.rows], labels.task
    check_fills_splits(labels, fractions)
    strata = task.strata([row.label for row in labels.rows])
    split_of = split_groups(groups, strata, task.categorical, fractions, seed)
    rows = [row._replace(split=split_of[row.group]) for row in labels.rows]
    return replace(labels, rows=rows, has_drawn_splits=True)


def split_groups(
    groups: Sequence[str],
    labels: Sequence[float],
    categorical: bool,
    fractions: Mapping[str, float],
    seed: int,
) -> dict[str, str]:
    """Return each group's split. It depends on the seed and the labels, and not on the order of the rows."""
    labels_by_group = defaultdict(list)
    for group, label in sorted(zip(groups, labels, strict=True)):
        labels_by_group[group].append(label)
    rng = np.random.default_rng(seed)
    fractions = {split: fraction for split, fraction in fractions.items() if fraction}
    names = [str(name) for name in rng.permutation(list(labels_by_group))]
    if categorical:
        names.sort(key=lambda name: Counter(labels_by_group[name]).most_common(1)[0][0])
    else:
        # Shuffled among neighbours in the order of their labels, or the seed would change nothing.
        names.sort(key=lambda name: float(np.mean(labels_by_group[name])))
        window = math.ceil(1 / min(fractions.values()))
        names = [
            str(name)
            for start in range(0, len(names), window)
            for name in rng.permutation(names[start : start + window])
        ]

    split_of, counts = {}, Counter[str]()
    for assigned, name in enumerate(names, 1):
        # The last groups go to any split that would otherwise stay empty.
        empty = [split for split in fractions if not counts[split]]
        candidates = empty if len(empty) > len(names) - assigned else fractions
        split_of[name] = max(candidates, key=lambda split: fractions[split] * assigned - counts[split])
        counts[split_of[name]] += 1
    return split_of
