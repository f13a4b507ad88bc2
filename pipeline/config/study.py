"""A study repeats an experiment at several values of one setting, for the report and not for selection."""

import json
from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, model_validator

from hiddenprobe.core.settings import Settings
from pipeline.config import yaml_config
from pipeline.config.yaml_config import Document


class Study(Settings):
    setting: str = Field(
        pattern=r"^(zoo|pad|probes|methods|train|holdout)\.\S+$",
        description="The dotted key to vary, such as `probes.count`. Naming it in `--set` runs one value.",
    )
    values: list[Any] = Field(min_length=1, max_length=100, description="The values to run it at.")
    also: dict[float | str, dict[str, Any]] = Field(
        default_factory=dict, description="By value: further dotted keys to set there."
    )

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(set(map(as_text, self.values))) != len(self.values):
            raise ValueError("a value is listed twice.")
        return self

    def variants(self, document: Document) -> Iterator[tuple[str, Document]]:
        """Yield each value as text, with the experiment at that value."""
        methods = document.get("methods") or {}
        for value in self.values:
            further = self.also.get(value, {}) if isinstance(value, int | float | str) else {}
            # Settings for a method that has been taken out of the experiment must not bring it back.
            kept = {
                key: further_value
                for key, further_value in further.items()
                if not key.startswith("methods.") or key.split(".")[1] in methods
            }
            yield as_text(value), yaml_config.with_values(document, {self.setting: value, **kept})


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
