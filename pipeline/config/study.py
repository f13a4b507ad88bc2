"""A study repeats an experiment at several values of one setting, for the report and not for selection."""

import json
from collections.abc import Iterator
from typing import Any, Self

from pydantic import Field, model_validator

from hiddenprobe.core.settings import Settings
from pipeline.config import yaml_config
from pipeline.config.yaml_config import Document


class Study(Settings):
    setting: str = Field(pattern=r"^(zoo|pad|probes|methods|train|holdout)\.\S+$")  # a dotted key
    values: list[Any] = Field(min_length=1, max_length=100)
    # Further dotted keys to set at some of the values.
    also: dict[float | str, dict[str, Any]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if len(set(map(shown, self.values))) != len(self.values):
            raise ValueError("a value is listed twice.")
        return self

    def variants(self, document: Document) -> Iterator[tuple[str, Document]]:
        """Each value as text, with the experiment at that value."""
        methods = document.get("methods") or {}
        for value in self.values:
            further = self.also.get(value, {}) if isinstance(value, int | float | str) else {}
            # Settings for a method that has been taken out of the experiment must not bring it back.
            kept = {
                key: each
                for key, each in further.items()
                if not key.startswith("methods.") or key.split(".")[1] in methods
            }
            yield shown(value), yaml_config.with_values(document, {self.setting: value, **kept})


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
