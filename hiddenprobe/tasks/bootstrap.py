"""How far a score would move under another draw of the test split.

Whole groups are drawn, since the checkpoints of one training run rise and fall together. Equal groups get
equal draws, so the scores of two methods can be subtracted draw by draw.
"""

import warnings
from collections import Counter

import numpy as np

from hiddenprobe.tasks.task import Task

RESAMPLES = 1000
LEVEL = 0.95


class Resamples:
    """Seeded bootstrap draws of whole groups, given each row's group."""

    def __init__(self, groups: np.ndarray) -> None:
        names, self.group_of = np.unique(groups, return_inverse=True)
        self.groups, rng = len(names), np.random.default_rng(0)
        # How often each group is drawn. A small split repeats its draws, which are then scored only once.
        self.draws = Counter(
            np.bincount(rng.integers(self.groups, size=self.groups), minlength=self.groups)
            .astype(np.uint8)
            .tobytes()
            for _ in range(RESAMPLES)
        )

    def scores(self, labels: np.ndarray, predicted_labels: np.ndarray, task: Task) -> np.ndarray:
        """Return the task's headline metric in each of the RESAMPLES draws, or NaN where it is undefined."""
        counts = np.stack([np.frombuffer(draw, np.uint8)[self.group_of] for draw in self.draws])
        with warnings.catch_warnings(action="ignore"):  # of draws too small to rank
            metrics = task.resampled_metric(labels, predicted_labels, counts)
        return np.repeat(metrics, list(self.draws.values()))

    def interval(self, values: np.ndarray) -> tuple[float, float] | None:
        """Return the central LEVEL of the draws' values, or None if too many of them are undefined."""
        if self.groups < 2 or np.isnan(values).mean() > 1 - LEVEL:
            return None
        low, high = np.nanquantile(values, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
        return float(low), float(high)

    def score_interval(self, scores: np.ndarray, task: Task) -> tuple[float, float] | None:
        """Return that of a score. A few groups may show no error by luck, and then no draw of them has one.

        So the low end is at most the exact binomial bound for no error among all groups, or all their pairs.
        """
        if not (interval := self.interval(scores)):
            return None
        is_tau = "tau" in task.metric
        trials = self.groups * (self.groups - 1) / 2 if is_tau else self.groups
        share_right = ((1 - LEVEL) / 2) ** (1 / trials)
        return min(interval[0], 2 * share_right - 1 if is_tau else share_right), interval[1]
