"""The `sweep` section: which settings to try, and how."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import Settings
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.capture import Capture
from hiddenprobe.zoo.table import SplitSizes

MAX_TRIALS = 10_000


class Axis(Settings):
    """The values of one setting. A bare list is short for `choice`."""

    choice: list[Any] | None = Field(None, min_length=1, description="The values to choose from.")
    uniform: tuple[float, float] | None = Field(None, description="[lowest, highest], drawn uniformly.")
    log_uniform: tuple[PositiveFloat, PositiveFloat] | None = Field(
        None, description="[lowest, highest], drawn uniformly in the logarithm."
    )
    integer: tuple[int, int] | None = Field(None, description="[lowest, highest], with both ends included.")

    @model_validator(mode="after")
    def _check_one_distribution(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give a list of values, or one of uniform, log_uniform and integer.")
        if not self.choice and self.landmarks[0] >= self.landmarks[1]:
            raise ValueError("give the range as [lowest, highest].")
        return self

    @property
    def landmarks(self) -> list[Any]:
        """Every choice, or the two ends of the range."""
        return list(self.choice or self.uniform or self.log_uniform or self.integer or ())


def _as_axis(value: Any) -> Any:
    return value if isinstance(value, dict) else {"choice": value if isinstance(value, list) else [value]}


# A list of spaces is their union, for settings that only make sense together.
Subspace = Annotated[dict[str, Annotated[Axis, BeforeValidator(_as_axis)]], Field(min_length=1)]
Space = Annotated[
    list[Subspace], BeforeValidator(lambda value: [value] if isinstance(value, dict) else value)
]

_LEARNING_RATES = [3e-4, 5e-4, 7e-4]
PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "epochs": 20,
        "space": [
            {
                "lr": _LEARNING_RATES,
                "schedule": "plateau",
                "plateau_patience": [3, 5],
                "plateau_factor": [0.2, 0.3, 0.5, 0.7],
            },
            {"lr": _LEARNING_RATES, "schedule": "cosine"},
        ],
    }
}


class SweepConfig(Settings):
    """Each method's best trial on the validation split sets its settings for `train`."""

    preset: Literal["paper"] | None = Field(
        None, description="`paper` is 3 learning rates by 9 schedules, for 20 epochs on seed 0."
    )
    search: Literal["grid", "random", "asha"] = Field(
        "grid",
        description="`asha` stops poor trials early. It draws like `random` if `trials` is set, and "
        "otherwise walks the grid.",
    )
    space: Space = Field(
        default_factory=list,
        description="For every method: a list of values, `uniform`, `log_uniform` or `integer` for each "
        "setting. A list of spaces is their union.",
    )
    spaces: dict[str, Space] = Field(
        default_factory=dict,
        description="By method, in place of `space`. A method with neither is not swept.",
    )
    trials: int | None = Field(
        None, ge=1, le=MAX_TRIALS, description="How many settings are drawn for each method."
    )
    epochs: PositiveInt | None = Field(
        None, description="The length of each trial. The default is the method's own."
    )
    seed: NonNegativeInt = Field(0, description="Draws the settings, and seeds every trial.")
    grace: PositiveInt = Field(1, description="The epochs after which ASHA first compares trials.")
    factor: int = Field(
        3,
        ge=2,
        description="ASHA keeps 1 trial in `factor`, and compares again after `factor` times as many epochs.",
    )

    @model_validator(mode="before")
    @classmethod
    def _fill_from_preset(cls, value: Any) -> Any:
        return PRESETS.get(str(value.get("preset")), {}) | value if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        subspaces = [subspace for space in (self.space, *self.spaces.values()) for subspace in space]
        if not subspaces:
            raise ValueError("give a 'space', 'spaces' or a 'preset'.")
        if self.search == "grid" and self.trials:
            raise ValueError("a grid tries every setting; for a number of 'trials', use 'search: random'.")
        has_range = not all(axis.choice for subspace in subspaces for axis in subspace.values())
        if not self.trials and (self.search == "random" or has_range):
            raise ValueError("drawing settings needs 'trials', and 'search: random' or 'search: asha'.")
        return self

    def of(self, method: MethodSpec) -> Search | None:
        """Return the method's own sweep, checked against its settings; None if it has no space."""
        space = self.spaces.get(method.title, self.space)
        if self.preset and method.title not in self.spaces and (grid := method.settings.paper_grid):
            space = [{key: Axis(choice=values) for key, values in grid.items()}]
        if not space:
            return None
        grid_size = sum(math.prod(len(axis.landmarks) for axis in subspace.values()) for subspace in space)
        if not self.trials and grid_size > MAX_TRIALS:
            raise InputError(f"sweep: the grid of {method.title} has over {MAX_TRIALS:,} settings.")
        for subspace in space:
            for key, axis in subspace.items():
                for value in axis.landmarks:
                    method.check(key, value, f"sweep ({method.title})")
            for key in _capture_keys(method, subspace):
                if not subspace[key].choice:
                    raise InputError(f"sweep: '{key}' changes what is cached, so give it as a list.")
        return Search(method, self.model_copy(update={"space": space, "spaces": {}, "preset": None}))


def _capture(method: MethodSpec, choice: dict[str, Any]) -> Capture | None:
    # Unchecked, since a value may be valid only beside others that the trial also sets.
    return replace(method, settings=method.settings.model_copy(update=choice)).cached_capture


def _capture_keys(method: MethodSpec, subspace: Subspace) -> list[str]:
    """Return the swept settings that decide which cached dataset a trial reads."""
    return [
        key
        for key, axis in subspace.items()
        if any(_capture(method, {key: value}) != method.cached_capture for value in axis.landmarks)
    ]


@dataclass(frozen=True)
class Search:
    """One method's sweep. Its `config` holds only that method's space."""

    method: MethodSpec
    config: SweepConfig

    def trial(self, choice: dict[str, Any]) -> MethodSpec:
        has_length = self.config.epochs and "epochs" not in self.method.settings.ignored_fields
        return self.method.changed({"epochs": self.config.epochs} if has_length else {}).changed(choice)

    def distinct(self, choices: list[dict[str, Any]], sizes: SplitSizes) -> list[dict[str, Any]]:
        """Return the choices, without those that differ from an earlier one only where it changes nothing."""
        by_effect: dict[str, dict[str, Any]] = {}
        for choice in choices:
            effect = choice
            with suppress(InputError):  # its trial will say why
                effect = self.trial(choice).suited_to(sizes).in_effect()
            by_effect.setdefault(repr(effect), choice)
        return list(by_effect.values())

    def captures(self) -> list[Capture]:
        """Return the cached datasets that its trials can need."""
        captures = []
        for subspace in self.config.space:
            keys = _capture_keys(self.method, subspace)
            for values in product(*(subspace[key].landmarks for key in keys)):
                captures.append(_capture(self.method, dict(zip(keys, values, strict=True))))
        return list(dict.fromkeys(filter(None, captures)))
