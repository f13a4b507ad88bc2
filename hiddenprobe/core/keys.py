"""Settings as they enter an artifact's key.

A setting that is added to a released class must default to the behaviour from before it. It stays out of
the key while it has that default, so that an upgrade redoes nothing.
"""

import hashlib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Any

import yaml
from pydantic import BaseModel

OWN_PACKAGES = ("hiddenprobe.", "stages.", "pipeline.")


def keyed(settings: BaseModel, exclude: Iterable[str] = (), **options: Any) -> dict[str, Any]:
    """The settings as JSON values, less `exclude` and the later ones at their defaults."""
    left_out = later_defaults(settings) | dict.fromkeys(exclude, True)
    return settings.model_dump(mode="json", exclude=left_out, **options)


def later_defaults(value: object) -> dict[Any, Any]:
    """The later settings that are at their defaults, at any depth, in the form of pydantic's `exclude`."""
    defaults: dict[str, Any] = {}
    parts: Iterable[tuple[Any, Any]] = ()
    if isinstance(value, BaseModel):
        parts, defaults = value, _later_settings(type(value))
    elif isinstance(value, dict):
        parts = value.items()
    elif isinstance(value, list | tuple):
        parts = enumerate(value)
    left_out: dict[Any, Any] = {}
    for name, part in parts:
        if name in defaults and part == defaults[name]:
            left_out[name] = True
        elif inner := later_defaults(part):
            left_out[name] = inner
    return left_out


@cache
def first_settings() -> dict[str, list[str]]:
    return yaml.safe_load((files("hiddenprobe.core") / "first_settings.yaml").read_text("utf-8"))


@cache
def _later_settings(kind: type[BaseModel]) -> dict[str, Any]:
    """Each with its default in the class that added it. Another default in a subclass changes behaviour."""
    later, first = {}, first_settings()
    for name in kind.model_fields:
        holders = [base for base in kind.__mro__ if issubclass(base, BaseModel) and name in base.model_fields]
        origin = holders[-1]
        is_listed_class = origin.__module__.startswith(OWN_PACKAGES) and origin.__name__ in first
        if is_listed_class and not any(name in first.get(base.__name__, ()) for base in holders):
            later[name] = origin.model_fields[name].get_default(call_default_factory=True)
    return later


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
