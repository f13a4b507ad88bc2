"""The one finder: from the paths that a user names to a `Source` for each checkpoint."""

import os
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.paths import expand_home, printable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.folders.parts import without_parts
from hiddenprobe.io.folders.search import (
    OTHER_FILES,
    SUFFIXES,
    checkpoint_noun,
    is_training_file,
    search_folder,
)
from hiddenprobe.io.formats.zoo_table import ZooRows, is_zoo_table
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.family import Family
from hiddenprobe.networks.model_folders import HUB_PREFIX
from hiddenprobe.networks.other_formats import format_at
from hiddenprobe.networks.registry import families, get_family, parse_config
from hiddenprobe.networks.shard_index import indexes_in

BESIDE_A_ZOO_TABLE = ("rejects.parquet", "checkpoints.json")  # which `ingest` writes too


class NothingFound(InputError):
    """A folder that holds no checkpoint."""


def find_networks(paths: Iterable[str], config: ArchitectureConfig, log: ReadingLog) -> list[Source]:
    """Return the checkpoints and zoo tables at these paths. Whatever else a folder holds goes to the log."""
    family = get_family(config.family)
    sources = [source for path in paths for source in _sources_at(path, family, log)]
    # A shell's `*` names an index's shards as well as the index.
    named = [source.location for source in sources if not source.in_folder]
    files = [location for location in named if isinstance(location, Path)]
    parts = set(files) - set(without_parts(files))
    return [source for source in sources if source.location not in parts]


def named_source(path: Path) -> Source:
    """Return the source of a path that was named as one network. If nothing is there, it may be on a hub."""
    return Source(printable(path), path.absolute() if os.path.exists(path) else path)


def hub_source(name: str, family: Family[Any, Any]) -> Source | None:
    """Return the model that "hf://organisation/model" names, or None for any other name."""
    model = name.removeprefix(HUB_PREFIX)
    return Source(model, Path(model)) if model != name and family.can_download(model) else None


def checkpoint_at(path: Path, family: Family[Any, Any]) -> Path | None:
    """Return the checkpoint that this path names, if any. One in shards may be named by its folder."""
    indexes = indexes_in(path) if os.path.isdir(path) else []
    return family.checkpoint_at(indexes[0] if len(indexes) == 1 else path)


def _may_be_on_hub(name: str, family: Family[Any, Any]) -> bool:
    """Return whether `name` is "organisation/model", where there is no such folder here."""
    organisation, slash, _ = name.partition("/")
    return bool(slash) and family.can_download(name) and not os.path.exists(organisation)


def distinct(sources: Sequence[Source], others: Sequence[Source]) -> list[Source]:
    """Return `sources` without any checkpoint that is among `others`, or that was already named."""

    def place(source: Source) -> object:
        return os.path.normpath(source.location) if isinstance(source.location, Path) else source.location

    seen, kept = set(map(place, others)), []
    for source in sources:
        if place(source) not in seen:
            seen.add(place(source))
            kept.append(source)
    return kept


def guess_config(paths: Sequence[str], settings: Mapping[str, Any]) -> ArchitectureConfig:
    """Return the settings as those of the first family that takes them, or whose checkpoints these are."""
    if "family" in settings:
        return parse_config(settings, "--set")
    ordered = sorted(families().values(), key=lambda family: family.name != "mlp")
    taking = [family for family in ordered if settings.keys() <= family.config_class.model_fields.keys()]
    present = [family for family in taking if family.folder_noun and _are_checkpoints_of(family, paths)]
    return parse_config({**settings, "family": (present or taking or ordered)[0].name}, "--set")


def _are_checkpoints_of(family: Family[Any, Any], arguments: Sequence[str]) -> bool:
    """Return whether the first path has any of the family's own checkpoints, and the family can run."""
    if arguments[0].startswith(HUB_PREFIX):
        return family.can_download(arguments[0].removeprefix(HUB_PREFIX))
    first, *others = map(expand_home, arguments)
    if not os.path.exists(first):
        return first.suffix.lower() not in SUFFIXES and _may_be_on_hub(arguments[0], family)
    found = (
        search_folder(first, family).checkpoints if first.is_dir() else family.checkpoints_among([first], [])
    )
    if not found or any(map(os.path.isdir, found)):
        return bool(found) and first.is_dir()
    # Files that it would pass over, such as Keras models beside ONNX ones, may all be MLPs.
    files = [file for path in (first, *others) for file in _weight_files_at(path)]
    return len(family.checkpoints_among(files, [])) == len(files) and all(map(find_spec, family.requirements))


def _weight_files_at(path: Path) -> list[Path]:
    files = search_folder(path, get_family("mlp")).checkpoints if path.is_dir() else [path]
    return [file for file in files if not path.is_dir() or not is_training_file(file)]


def _sources_at(argument: str, family: Family[Any, Any], log: ReadingLog) -> list[Source]:
    if on_hub := hub_source(argument, family):
        return [on_hub]
    if "://" in argument and not argument.startswith("file://"):
        return _tables_in_store(Location.of(argument))
    path = expand_home(argument.removeprefix("file://"))
    if not os.path.exists(path) and not family.can_download(argument):
        raise InputError(f"{printable(argument)}: there is no such file or folder.")
    if not path.is_dir():
        return [_table_source(Location.of(path)) if is_zoo_table(path.name) else named_source(path)]

    checkpoints, skipped = search_folder(path, family)
    tables = [file for file in skipped[OTHER_FILES] if file.parent == path and is_zoo_table(file.name)]
    if not tables and not checkpoints:
        other = format_at(path)
        advice = f" What it holds is {other}." if other else ""
        raise NothingFound(
            f"{printable(argument)} holds no {checkpoint_noun(family)}, and no zoo table.{advice}"
        )
    expected = {*tables, *(path / name for name in BESIDE_A_ZOO_TABLE if tables)}
    for reason, files in skipped.items():
        log.warn(reason, [printable(file) for file in files if file not in expected])
    return [
        *(_table_source(Location.of(file)) for file in tables),
        *(Source(printable(file), file.absolute(), in_folder=True) for file in checkpoints),
    ]


def _tables_in_store(location: Location) -> list[Source]:
    if not location.exists():
        raise InputError(f"{location}: there is no such file or folder.")
    files = [location] if location.size() is not None else location.children()
    tables = [_table_source(file) for file in files if is_zoo_table(file.name)]
    if not tables:
        raise InputError(f"{location}: only a zoo table is read from an object store.")
    return tables


def _table_source(file: Location) -> Source:
    return Source(str(file), ZooRows(file))
