"""Write docs/reference/settings.md from the settings classes. `make reference` runs this."""

import inspect
import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from hiddenprobe.methods.registry import METHODS
from hiddenprobe.methods.settings import JOINT_ONLY, MethodSettings, ProbingSettings
from hiddenprobe.methods.train_settings import TrainSettings
from hiddenprobe.networks.registry import families
from hiddenprobe.zoo.catalog import ZOOS
from hiddenprobe.zoo.holdout import Holdout
from pipeline.config.experiment import ExperimentFile
from pipeline.config.methods import MethodEntry
from pipeline.config.study import Study
from stages.compare import CompareConfig
from stages.pad import PadConfig
from stages.probes import ProbesConfig
from stages.rank import RankConfig
from stages.sweep.config import SweepConfig
from stages.workers.resources import Resources

INTRODUCTION = """# Settings

Every key of an experiment file, with its default. [The guide](../guide/configure-an-experiment.md) says how
the sections work together. `make reference` writes this page from the settings classes."""
SECTIONS: dict[str, type[BaseModel]] = {
    "pad": PadConfig,
    "probes": ProbesConfig,
    "train": TrainSettings,
    "sweep": SweepConfig,
    "study": Study,
    "holdout": Holdout,
    "compare": CompareConfig,
    "rank": RankConfig,
    "resources": Resources,
}


def page() -> str:
    blocks = [INTRODUCTION, "## The file", _table(ExperimentFile, ExperimentFile.model_fields, expand=False)]
    for name, section in SECTIONS.items():
        blocks += [f"### `{name}`", _table(section, section.model_fields)]
    blocks.append("## Zoos")
    for name, zoo in ZOOS.items():
        keys = [key for key in zoo.model_fields if key != "name"]
        blocks += [f"### Zoo `{name}`", _about(zoo), _table(zoo, keys)]
    blocks += ["## Architectures", "The keys of a folder zoo's `architecture`, by its `family`."]
    for name, family in families().items():
        if not family.no_folder_reason:
            keys = [key for key in family.config_class.model_fields if key != "from_hparams"]
            blocks += [f"### Family `{name}`", _about(family.config_class), _table(family.config_class, keys)]
            if columns := family.config_class.columns:
                blocks.append(f"A column of the label table may set {_quoted(columns)}.")
    blocks += [
        "## Methods",
        "Every method also takes `size` (`published` or `small`), `defaults` and [`train`](#train)'s keys.",
        "An entry of `methods` may have these too:",
        _table(MethodEntry, MethodEntry.model_fields),
        "### Learned probes",
        "Every probing method takes these, unless it is `-cached`.",
        _table(ProbingSettings, [key for key in ProbingSettings.model_fields if key in JOINT_ONLY]),
    ]
    for name, method in METHODS.items():
        facts = f"Source: {method.source}. Invariant to: {method.symmetry}."
        blocks += [f"### Method `{name}`", _about(method), facts, *_method(method)]
    return "\n\n".join(blocks) + "\n"


def description(settings_class: type[BaseModel], key: str) -> str:
    """The key's description in the nearest class that has one, so that a new default need not repeat it."""
    for base in settings_class.__mro__:
        if issubclass(base, BaseModel) and (field := base.model_fields.get(key)) and field.description:
            return field.description
    raise LookupError(f"the setting {settings_class.__name__}.{key} has no description.")


def _method(method: type[MethodSettings]) -> Iterator[str]:
    shared = (ProbingSettings if issubclass(method, ProbingSettings) else MethodSettings).model_fields
    fields = {key: field for key, field in method.model_fields.items() if key not in method.ignored_fields}
    if keys := [key for key in fields if key not in shared]:
        yield _table(method, keys)
    changed = {
        key: fields[key].default
        for key in fields
        if key in shared and fields[key].default != shared[key].default
    }
    cases = {
        "Its own defaults for shared keys": changed,
        **{f"On `{kind}` zoos": values for kind, values in method.published_on.items()},
        "With `size: small`": method.small,
        **{f"With `size: small`, on `{kind}` zoos": values for kind, values in method.small_on.items()},
    }
    lines = [f"- {case}: {_assignments(values)}." for case, values in cases.items() if values]
    if method.ignored_fields:
        lines.append(f"- It has no use for {_quoted(sorted(method.ignored_fields))}.")
    if lines:
        yield "\n".join(lines)


def _table(settings_class: type[BaseModel], keys: Collection[str], expand: bool = True) -> str:
    header = ["| Key | Default | Meaning |", "|---|---|---|"]
    return "\n".join([*header, *_rows(settings_class, keys, "", expand)])


def _rows(settings_class: type[BaseModel], keys: Collection[str], prefix: str, expand: bool) -> Iterator[str]:
    for key in keys:
        field = settings_class.model_fields[key]
        default = field.get_default(call_default_factory=True)
        is_section = isinstance(default, BaseModel)
        if is_section and expand:
            yield from _rows(type(default), type(default).model_fields, f"{prefix}{key}.", expand)
            continue
        meaning = description(settings_class, key)
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        if not all(f"`{choice}`" in meaning for choice in choices):
            meaning += f" One of {_quoted(choices)}."
        shown = "required" if field.is_required() else f"`{_as_yaml({} if is_section else default)}`"
        yield f"| `{prefix}{key}` | {shown} | {meaning.replace('|', '&#124;')} |"


def _quoted(names: Collection[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _assignments(values: Mapping[str, Any]) -> str:
    return ", ".join(f"`{key}: {_as_yaml(value)}`" for key, value in values.items())


def _as_yaml(value: Any) -> str:
    return re.sub(r'"([a-z][\w-]*)"', r"\1", json.dumps(to_jsonable_python(value)))


def _about(settings_class: type) -> str:
    return inspect.cleandoc(settings_class.__doc__ or "")


if __name__ == "__main__":
    print(page(), end="")
