"""Split a zoo by group, with like labels in each split."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np


def split_groups(
    groups: Sequence[str], labels: Sequence[float], categorical: bool, shares: Mapping[str, float], seed: int
) -> dict[str, str]:
    """Each group's split. It depends on the seed and the labels, and not on the order of the rows."""
    members = defaultdict(list)
    for group, label in sorted(zip(groups, labels, strict=True)):
        members[group].append(label)
    rng, shares = np.random.default_rng(seed), {split: share for split, share in shares.items() if share}
    names = [str(name) for name in rng.permutation(list(members))]
    if categorical:
        names.sort(key=lambda name: Counter(members[name]).most_common(1)[0][0])
    else:
        # Shuffled among neighbours in the order of their labels, or the seed would change nothing.
        names.sort(key=lambda name: float(np.mean(members[name])))
        size = math.ceil(1 / min(shares.values()))
        names = [
            str(name) for at in range(0, len(names), size) for name in rng.permutation(names[at : at + size])
        ]

    chosen, counts = {}, Counter[str]()
    for dealt, name in enumerate(names, 1):
        # The last groups go to any split that would otherwise stay empty.
        empty = [split for split in shares if not counts[split]]
        able = empty if len(empty) > len(names) - dealt else shares
        chosen[name] = max(able, key=lambda split: shares[split] * dealt - counts[split])
        counts[chosen[name]] += 1
    return chosen
