"""Settings as they enter an artifact's key.

A setting that is added to a released class is called "later" here. It stays out of the key while it gives
the behaviour from before it, so that an upgrade redoes nothing. That value is its default, unless `Formerly`
marks another.
"""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

import yaml
from pydantic import BaseModel

PROJECT_PACKAGES = ("hiddenprobe.", "stages.", "pipeline.")


@dataclass(frozen=True)
class Formerly:
    """Annotates a later setting whose default is new behaviour, with the value that gives the old."""

    value: object


def former_values(settings_class: type[BaseModel]) -> dict[str, Any]:
    """Return what a stored file means by leaving out each setting that has a `Formerly`."""
    return {
        name: note.value
        for name, field in settings_class.model_fields.items()
        for note in field.metadata
        if isinstance(note, Formerly)
    }


def keyed(settings: BaseModel, exclude: Iterable[str] = (), **options: Any) -> dict[str, Any]:
    """Return the settings as JSON values, without `exclude` and later settings at their defaults."""
    left_out = later_defaults(settings) | dict.fromkeys(exclude, True)
    return settings.model_dump(mode="json", exclude=left_out, **options)


def later_defaults(value: object) -> dict[Any, Any]:
    """Return the later settings that are at their defaults, at any depth, as a pydantic `exclude`."""
    defaults: dict[str, Any] = {}
    children: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, BaseModel):
        children, defaults = value, _later_settings(type(value))
    elif isinstance(value, dict):
        children = value.items()
    elif isinstance(value, list | tuple):
        children = enumerate(value)
    left_out: dict[Any, Any] = {}
    for name, child in children:
        if name in defaults and child == defaults[name]:
            left_out[name] = True
        elif nested := later_defaults(child):
            left_out[name] = nested
    return left_out


@cache
def first_settings() -> dict[str, list[str]]:
    """Return the settings that each class had when it was first released, by class name."""
    return yaml.safe_load((files("hiddenprobe.core") / "first_settings.yaml").read_text("utf-8"))


@cache
def _later_settings(settings_class: type[BaseModel]) -> dict[str, Any]:
    """Return each later setting's default in the class that added it.

    A subclass that overrides the default changes behaviour, so its value must enter the key.
    """
    later, released = {}, first_settings()
    for name in settings_class.model_fields:
        bases = [
            base
            for base in settings_class.__mro__
            if issubclass(base, BaseModel) and name in base.model_fields
        ]
        defining_class = bases[-1]
        is_listed_class = (
            defining_class.__module__.startswith(PROJECT_PACKAGES) and defining_class.__name__ in released
        )
        if is_listed_class and not any(name in released.get(base.__name__, ()) for base in bases):
            later[name] = defining_class.model_fields[name].get_default(call_default_factory=True)
    return later | former_values(settings_class)


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
