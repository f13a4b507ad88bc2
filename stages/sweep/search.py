"""Ray Tune chooses the trials, and decides which of them stop early."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from stages.sweep.config import Axis, SweepConfig


def choices(config: SweepConfig) -> list[dict[str, Any]]:
    """Every trial's settings. They depend on the sweep's seed alone."""
    from ray import tune
    from ray.tune.search.variant_generator import generate_variants

    rng = np.random.default_rng(config.seed)

    def domain(axis: Axis) -> Any:
        if axis.choice:  # by index, since a choice may itself be a list
            return (tune.choice if config.trials else tune.grid_search)(list(range(len(axis.choice))))
        low, high = axis.landmarks
        return (
            tune.randint(low, high + 1)
            if axis.integer
            else (tune.uniform if axis.uniform else tune.loguniform)(low, high)
        )

    def variants(part: dict[str, Axis]) -> list[dict[str, Any]]:
        drawn = generate_variants({key: domain(part[key]) for key in sorted(part)}, random_state=rng)
        return [
            {key: axis.choice[spec[key]] if axis.choice else spec[key] for key, axis in part.items()}
            for _, spec in drawn
        ]

    parts = [config.space[rng.integers(len(config.space))] for _ in range(config.trials or 0)] or config.space
    return [choice for part in parts for choice in variants(part)]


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
        """The epoch at which a trial that has come this far pauses next."""
        return max(self.grace, epoch * self.factor) if self.scheduler else None

    def pause(self, trial: int, epoch: int, score: float) -> None:
        self.scores[trial][epoch] = score

    def end(self, trial: int) -> None:
        self.reached[trial] = math.inf

    def verdicts(self) -> Sequence[tuple[int, int, bool]]:
        """(trial, epoch, whether it goes on) for each paused trial that can now be judged."""
        found, slowest = [], math.inf
        for trial, scores in enumerate(self.scores):
            for epoch in [each for each in scores if each <= slowest]:
                result = {"epoch": epoch, "score": scores.pop(epoch)}
                goes_on = (
                    self.scheduler.on_trial_result(None, SimpleNamespace(trial_id=trial), result)
                    == "CONTINUE"
                )
                self.reached[trial] = epoch if goes_on else math.inf
                found.append((trial, epoch, goes_on))
            slowest = min(slowest, self.reached[trial])
        return found
