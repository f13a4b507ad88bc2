"""An experiment's `methods`: what to fit, what was predicted elsewhere, and what the report calls each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import Settings, UserPath, parse
from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.spec import CACHED, MethodSpec, resolve_method, settings_class_of
from hiddenprobe.zoo.properties import ZooProperties


class MethodEntry(Settings):
    """The keys that any entry of `methods` may have, besides the method's own settings."""

    method: str | None = Field(None, description="The method, if the entry has a name of your own.")
    label: str | None = Field(
        None, min_length=1, description="What the report calls it. The default is its name."
    )
    predictions: tuple[UserPath, ...] | None = Field(
        None,
        min_length=1,
        description="In place of a method: a table of predictions made elsewhere, or one for each seed.",
    )


@dataclass
class Methods:
    fitted: list[MethodSpec] = field(default_factory=list)
    external: dict[str, tuple[Path, ...]] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)


def read_methods(
    entries: Mapping[str, dict[str, Any] | None], shared: Mapping[str, Any], zoo: ZooProperties, base: Path
) -> Methods:
    methods = Methods()
    for name, keys in entries.items():
        section, settings = f"methods.{name}", dict(keys or {})
        entry = _pop_entry(name, settings, section, base)
        is_known = ":" in name or name.removesuffix(CACHED) in METHODS
        if entry.predictions:
            if other_keys := [*settings, *(["method"] if entry.method else [])]:
                raise InputError(f"{section}.{other_keys[0]}: it has no meaning beside 'predictions'.")
            methods.external[name] = entry.predictions
        else:
            method_name = name if entry.method is None else entry.method
            alias = None if method_name == name else name
            if alias and is_known:
                raise InputError(
                    f"{section}: '{name}' is another method's name. Choose a new one for '{entry.method}'."
                )
            method = resolve_method(method_name, settings, shared, section, zoo)
            methods.fitted.append(replace(method, alias=alias))
        if entry.label:
            methods.labels[name] = entry.label
    shown = [methods.labels.get(name, name) for name in entries]
    if repeated := [label for label in shown if shown.count(label) > 1]:
        raise InputError(f"methods: two of them are called '{repeated[0]}'. Give each a label of its own.")
    return methods


def _pop_entry(name: str, settings: dict[str, Any], section: str, base: Path) -> MethodEntry:
    """Take the entry's keys out of `settings`, except any that a user's own method declares for itself."""
    declared = settings_class_of(name, section).model_fields if ":" in name else {}
    keys = {
        key: settings.pop(key) for key in MethodEntry.model_fields if key in settings and key not in declared
    }
    if isinstance(keys.get("predictions"), str):
        keys["predictions"] = [keys["predictions"]]
    if type(keys.get("label")) in (int, float):
        keys["label"] = str(keys["label"])
    return parse(MethodEntry, keys, section, base)
