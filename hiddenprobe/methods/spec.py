"""A method as an experiment chose it: its name, its settings, and whether it reads the cache."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any

from pydantic import create_model

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.core.settings import Settings, parse
from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.settings import (
    JOINT_ONLY,
    Matched,
    MethodSettings,
    ProbingSettings,
    ReadoutSettings,
    SizedSettings,
)
from hiddenprobe.methods.train_settings import TrainSettings
from hiddenprobe.networks.capture import Capture
from hiddenprobe.zoo.properties import ZooProperties
from hiddenprobe.zoo.table import SplitSizes

CACHED = "-cached"
SIZES = ("published", "small")


@dataclass(frozen=True)
class MethodSpec:
    """A method's name, with any "-cached" suffix, and its resolved settings."""

    name: str
    settings: MethodSettings
    alias: str | None = None  # a name of the user's own, by which one method can be in an experiment twice

    @property
    def title(self) -> str:
        """What an experiment and its results call the method."""
        return self.alias or self.name

    @property
    def import_path(self) -> str | None:
        """The "package.module:Class" of a method that is not this project's."""
        return self.name.removesuffix(CACHED) if ":" in self.name else None

    @property
    def cached_capture(self) -> Capture | None:
        """What the trace cache must hold for this method, or None when it does not read one."""
        if isinstance(self.settings, ProbingSettings) and self.name.endswith(CACHED):
            return self.settings.capture()
        return None

    @property
    def mode(self) -> str:
        """What the method is trained on: "weights", "cached" traces, or "joint" with its probes."""
        if not isinstance(self.settings, ProbingSettings):
            return "weights"
        return "cached" if self.cached_capture else "joint"

    @property
    def learns_probes(self) -> bool:
        return self.mode == "joint" and has_cached_form(type(self.settings))

    def dump(self) -> dict[str, Any]:
        """Return the settings that this method has in this mode."""
        unused = self.settings.ignored_fields | (JOINT_ONLY if self.cached_capture else set())
        return self.settings.model_dump(mode="json", exclude=set(unused))

    def changed(self, changes: Mapping[str, Any]) -> "MethodSpec":
        """Return this method with some of its settings changed."""
        if not changes:
            return self
        return replace(resolve_method(self.name, {"defaults": self.dump(), **changes}), alias=self.alias)

    @property
    def takes_probe_labels(self) -> bool:
        return "probe_labels" in type(self.settings).model_fields and not self.import_path

    def with_probe_labels(self, labels: Sequence[Sequence[float]]) -> "MethodSpec":
        """Return it with scores on labelled probes as features. Those stay fixed, so it is cached."""
        if self.dump()["head"] == "neural":
            raise InputError(
                f"'{self.title}': only its kernel head reads the probes' labels, so leave out 'head'."
            )
        cached = replace(self, name=self.name.removesuffix(CACHED) + CACHED, alias=self.title)
        return cached.changed({"probe_labels": labels, "head": "kernel"})

    def suited_to(self, sizes: SplitSizes) -> "MethodSpec":
        return self.changed(self.settings.suited_to(sizes))

    def in_effect(self) -> dict[str, Any]:
        """Return the settings that decide the predictor."""
        idle = self.settings.idle_fields()
        return {key: value for key, value in self.dump().items() if key not in idle}

    def check(self, key: str, value: object, section: str) -> None:
        """Refuse a value that `key` could not take whatever the other settings were."""
        known = self.dump().keys()
        if key not in known:
            raise InputError(f"{section}: {unknown('setting', key, known)}")
        field = type(self.settings).model_fields[key]
        definitions: dict[str, Any] = {key: (field.annotation, field)}
        parse(create_model("OneSetting", __base__=Settings, **definitions), {key: value}, section)


def has_cached_form(settings_class: type[MethodSettings]) -> bool:
    return issubclass(settings_class, ProbingSettings) and not settings_class.on_grid


def _classes_by_name() -> dict[str, type[MethodSettings]]:
    """Return every method, and each probing method again under its name for cached traces."""
    cached = {
        name + CACHED: settings_class
        for name, settings_class in METHODS.items()
        if has_cached_form(settings_class)
    }
    return dict(sorted((METHODS | cached).items()))


def settings_class_of(name: str, section: str) -> type[MethodSettings]:
    if ":" not in name:
        if name not in (classes := _classes_by_name()):
            raise InputError(f"{section}: {unknown('method', name, classes)}")
        return classes[name]
    settings_class = getattr(user_code.load(name.removesuffix(CACHED), section), "Settings", ReadoutSettings)
    base = ProbingSettings if name.endswith(CACHED) else MethodSettings
    if not isinstance(settings_class, type) or not issubclass(settings_class, base):
        other = (
            ". A method that reads weights has no cached form"
            if base is ProbingSettings
            else " or WeightSettings"
        )
        raise InputError(
            f"{section}: its nested class Settings must extend hiddenprobe's ReadoutSettings{other}."
        )
    return settings_class


def resolve_method(
    name: str,
    overrides: Mapping[str, Any],
    shared: Mapping[str, Any] | None = None,
    section: str = "",
    zoo: ZooProperties | None = None,
) -> MethodSpec:
    """Return the method `name` with its settings.

    From the weakest to the strongest, they are its defaults for such a zoo, the key `defaults`, the key
    `size`, the shared settings, and the method's other keys.

    Args:
        name: A registered name or a "package.module:Class", with "-cached" after it for cached traces.
        overrides: The keys that the user wrote for this method.
        shared: Settings for all methods. Those that this one lacks are ignored.
        section: Where the user wrote the keys, for messages.
        zoo: What is known of the zoo, which chooses among the method's defaults.
    """
    section = section or f"methods.{name}"
    settings_class, overrides = settings_class_of(name, section), dict(overrides)
    size, defaults = overrides.pop("size", "published"), overrides.pop("defaults", None) or {}
    if not isinstance(size, str) or size not in SIZES:
        raise InputError(f"{section}: {unknown('size', size, SIZES)}")
    if not isinstance(defaults, Mapping):
        raise InputError(f"{section}.defaults: expected 'key: value' pairs.")
    keys = settings_class.model_fields.keys() - settings_class.ignored_fields
    for key in overrides:
        if key not in keys:
            raise InputError(f"{section}: {unknown('key', key, [*keys, 'size', 'defaults'])}")
        if key == "probe_labels" and name == "hiddenprobe":
            raise InputError(f"{section}.{key}: give them as 'probes.labels'.")
        if key in JOINT_ONLY and name.endswith(CACHED):
            raise InputError(
                f"{section}.{key}: a cached method reads the bank that the 'probes' section sets."
            )

    shared = {key: value for key, value in (shared or {}).items() if key in keys}
    fields: dict[str, Any] = {}
    zoo_kinds = zoo.kinds if zoo else []
    published = [settings_class.published_on.get(zoo_kind, {}) for zoo_kind in zoo_kinds]
    small = []
    if size == "small":
        small = [settings_class.small, *(settings_class.small_on.get(zoo_kind, {}) for zoo_kind in zoo_kinds)]
    for layer in (*published, defaults, *small, shared, overrides):
        if layer.get("epochs") is not None or layer.get("steps") is not None:
            fields |= {"epochs": None, "steps": None}  # a length replaces the one below it, in either unit
        fields |= layer
    return MethodSpec(name, parse(settings_class, fields, section))


def check_suits(method: MethodSpec, zoo: ZooProperties) -> None:
    """Raise InputError, naming the methods that can, if this one cannot read the zoo."""
    if unsupported_reason := method.settings.unsupported_reason(zoo):
        suitable = ", ".join(
            name
            for name, settings_class in METHODS.items()
            if not settings_class.model_construct().unsupported_reason(zoo)
        )
        raise InputError(f"'{method.name}' cannot read {unsupported_reason}. These can: {suitable}.")


def check_installed(method: MethodSpec) -> None:
    """Raise InputError if the method needs an optional library that is not installed."""
    if (library := method.settings.library) and not find_spec(library[0]):
        raise InputError(
            f"'{method.name}' needs {library[0]}. In a clone, run: pip install '.[{library[1]}]'"
        )


def with_matches(methods: Sequence[MethodSpec]) -> list[MethodSpec]:
    """Spell out each `match` that names a method, so that its shape, and only that, enters the key."""
    by_name, resolved = {method.title: method for method in methods}, []
    for method in methods:
        name = method.settings.match if isinstance(method.settings, SizedSettings) else None
        if isinstance(name, str):
            matchable = [key for key, other in by_name.items() if not getattr(other.settings, "match", None)]
            if name not in matchable:
                raise InputError(
                    f"methods.{method.title}.match: {unknown('method to match', name, matchable)}"
                )
            if by_name[name].cached_capture and not method.cached_capture:
                raise InputError(f"methods.{method.title}.match: a joint method cannot match a cached one.")
            ignored = {*TrainSettings.model_fields, "probe_lr", "probe_min_lr", "probe_seed"}
            shape = {key: value for key, value in by_name[name].dump().items() if key not in ignored}
            update = {"match": Matched(method=by_name[name].name, settings=shape)}
            method = replace(method, settings=method.settings.model_copy(update=update))
        resolved.append(method)
    return resolved
