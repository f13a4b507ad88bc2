"""Ray Tune chooses the trials, and decides which of them stop early."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from stages.sweep.config import Axis, SweepConfig


def choices(config: SweepConfig) -> list[dict[str, Any]]:
    """Return every trial's settings. They depend on the sweep's seed alone."""
    from ray import tune
    from ray.tune.search.variant_generator import generate_variants

    rng = np.random.default_rng(config.seed)

    def domain(axis: Axis) -> Any:
        if axis.choice:  # by index, since a choice may itself be a list
            return (tune.choice if config.trials else tune.grid_search)(list(range(len(axis.choice))))
        low, high = axis.landmarks
        if axis.integer:
            return tune.randint(low, high + 1)
        return tune.uniform(low, high) if axis.uniform else tune.loguniform(low, high)

    def variants(subspace: dict[str, Axis]) -> list[dict[str, Any]]:
        drawn = generate_variants({key: domain(subspace[key]) for key in sorted(subspace)}, random_state=rng)
        return [
            {key: axis.choice[spec[key]] if axis.choice else spec[key] for key, axis in subspace.items()}
            for _, spec in drawn
        ]

    subspaces = config.space
    if config.trials:
        subspaces = [config.space[rng.integers(len(config.space))] for _ in range(config.trials)]
    return [choice for subspace in subspaces for choice in variants(subspace)]


class Rungs:
    """ASHA's decisions, as if the trials had run one after another.

    Left to itself ASHA depends on which trial happens to report first. Here a trial is judged at a rung once
    all earlier ones are known there, so a resumed sweep, or one on a larger cluster, chooses the same.
    """

    def __init__(self, config: SweepConfig, trials: int) -> None:
        self.grace, self.factor = config.grace, config.factor
        self.scheduler: Any = None
        self.scores: list[dict[int, float]] = [{} for _ in range(trials)]  # by epoch, until they are judged
        # The last rung that each was judged at; infinite once it ends.
        self.reached: list[float] = [0] * trials
        if config.search == "asha":
            from ray.tune.schedulers import ASHAScheduler

            self.scheduler = ASHAScheduler("epoch", "score", "max", 10**9, self.grace, self.factor)
            for trial in range(trials):
                self.scheduler.on_trial_add(None, SimpleNamespace(trial_id=trial))

    def after(self, epoch: int) -> int | None:
        """Return the epoch at which a trial that is at `epoch` pauses next, or None without ASHA."""
        return max(self.grace, epoch * self.factor) if self.scheduler else None

    def pause(self, trial: int, epoch: int, score: float) -> None:
        self.scores[trial][epoch] = score

    def end(self, trial: int) -> None:
        self.reached[trial] = math.inf

    def verdicts(self) -> Sequence[tuple[int, int, bool]]:
        """Return (trial, epoch, whether it goes on) for each paused trial that can now be judged."""
        verdicts, lowest_rung = [], math.inf
        for trial, scores in enumerate(self.scores):
            for epoch in [paused_at for paused_at in scores if paused_at <= lowest_rung]:
                result = {"epoch": epoch, "score": scores.pop(epoch)}
                decision = self.scheduler.on_trial_result(None, SimpleNamespace(trial_id=trial), result)
                goes_on = decision == "CONTINUE"
                self.reached[trial] = epoch if goes_on else math.inf
                verdicts.append((trial, epoch, goes_on))
            lowest_rung = min(lowest_rung, self.reached[trial])
        return verdicts
