"""The `sweep` section: which settings to try, and how."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import Settings
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.capture import Capture

MAX_TRIALS = 10_000


class Axis(Settings):
    """The values of one setting. A bare list is short for `choice`."""

    choice: list[Any] | None = Field(None, min_length=1)
    uniform: tuple[float, float] | None = None
    log_uniform: tuple[PositiveFloat, PositiveFloat] | None = None
    integer: tuple[int, int] | None = None  # both ends included

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give a list of values, or one of uniform, log_uniform and integer.")
        if not self.choice and self.landmarks[0] >= self.landmarks[1]:
            raise ValueError("give the range as [lowest, highest].")
        return self

    @property
    def landmarks(self) -> list[Any]:
        """Every choice, or the two ends of the range."""
        return list(self.choice or self.uniform or self.log_uniform or self.integer or ())


def _as_axis(given: Any) -> Any:
    return given if isinstance(given, dict) else {"choice": given if isinstance(given, list) else [given]}


# A list of spaces is their union, for settings that only make sense together.
Part = Annotated[dict[str, Annotated[Axis, BeforeValidator(_as_axis)]], Field(min_length=1)]
Space = Annotated[list[Part], BeforeValidator(lambda given: [given] if isinstance(given, dict) else given)]

_RATES = [3e-4, 5e-4, 7e-4]
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "epochs": 20,
        "space": [
            {
                "lr": _RATES,
                "schedule": "plateau",
                "plateau_patience": [3, 5],
                "plateau_factor": [0.2, 0.3, 0.5, 0.7],
            },
            {"lr": _RATES, "schedule": "cosine"},
        ],
    }
}


class SweepConfig(Settings):
    preset: Literal["paper"] | None = None
    search: Literal["grid", "random", "asha"] = "grid"
    # The space of every method, and those of the methods that have their own.
    space: Space = Field(default_factory=list)
    spaces: dict[str, Space] = Field(default_factory=dict)
    # The budget, the same for every method: how many settings are drawn, and how long each trains.
    trials: int | None = Field(None, ge=1, le=MAX_TRIALS)
    epochs: PositiveInt | None = None
    seed: NonNegativeInt = 0
    # ASHA compares trials after `grace` epochs, then after `factor` times as many, keeping 1 in `factor`.
    grace: PositiveInt = 1
    factor: int = Field(3, ge=2)

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, given: Any) -> Any:
        return PRESETS.get(str(given.get("preset")), {}) | given if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        parts = [part for space in (self.space, *self.spaces.values()) for part in space]
        if not parts:
            raise ValueError("give a 'space', 'spaces' or a 'preset'.")
        if self.search == "grid" and self.trials:
            raise ValueError("a grid tries every setting; for a number of 'trials', use 'search: random'.")
        if not self.trials and (
            self.search == "random" or not all(a.choice for p in parts for a in p.values())
        ):
            raise ValueError("drawing settings needs 'trials', and 'search: random' or 'search: asha'.")
        return self

    def of(self, method: MethodSpec) -> Search | None:
        """The method's own sweep, checked against its settings; None if it has no space."""
        space = self.spaces.get(method.name, self.space)
        if self.preset and method.name not in self.spaces and (grid := method.settings.paper_grid):
            space = [{key: Axis(choice=values) for key, values in grid.items()}]
        if not space:
            return None
        if (
            not self.trials
            and sum(math.prod(len(a.landmarks) for a in p.values()) for p in space) > MAX_TRIALS
        ):
            raise InputError(f"sweep: the grid of {method.name} has over {MAX_TRIALS:,} settings.")
        for part in space:
            for key, axis in part.items():
                for value in axis.landmarks:
                    method.check(key, value, f"sweep ({method.name})")
            for key in _capture_keys(method, part):
                if not part[key].choice:
                    raise InputError(f"sweep: '{key}' changes what is cached, so give it as a list.")
        return Search(method, self.model_copy(update={"space": space, "spaces": {}, "preset": None}))


def _capture(method: MethodSpec, choice: dict[str, Any]) -> Capture | None:
    # Unchecked, since a value may be valid only beside others that the trial also sets.
    return replace(method, settings=method.settings.model_copy(update=choice)).cached_capture


def _capture_keys(method: MethodSpec, part: Part) -> list[str]:
    """The swept settings that decide which cached dataset a trial reads."""
    return [
        key
        for key, axis in part.items()
        if any(_capture(method, {key: value}) != method.cached_capture for value in axis.landmarks)
    ]


@dataclass(frozen=True)
class Search:
    method: MethodSpec
    config: SweepConfig

    def trial(self, choice: dict[str, Any]) -> MethodSpec:
        has_length = self.config.epochs and "epochs" not in self.method.settings.ignored_fields
        return self.method.changed({"epochs": self.config.epochs} if has_length else {}).changed(choice)

    def captures(self) -> list[Capture]:
        """The cached datasets that its trials can need."""
        found = []
        for part in self.config.space:
            keys = _capture_keys(self.method, part)
            for values in product(*(part[key].landmarks for key in keys)):
                found.append(_capture(self.method, dict(zip(keys, values, strict=True))))
        return list(dict.fromkeys(filter(None, found)))
