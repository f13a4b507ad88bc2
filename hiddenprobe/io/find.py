"""The one finder: from the paths that a user names to a `Source` for each checkpoint."""

import os
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hiddenprobe.core import buckets
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.paths import expand_home, printable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.folders.parts import without_parts
from hiddenprobe.io.folders.search import (
    OTHER_FILES,
    SUFFIXES,
    checkpoint_noun,
    is_training_file,
    not_of,
)
from hiddenprobe.io.formats.zoo_table import ZooRows, is_zoo_table
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.places import Place
from hiddenprobe.io.runs.logs import Logged
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.family import Family
from hiddenprobe.networks.hparams import settings_from
from hiddenprobe.networks.model_folders import HUB_PREFIX
from hiddenprobe.networks.other_formats import format_at
from hiddenprobe.networks.registry import families, get_family, parse_config
from hiddenprobe.networks.shard_index import indexes_in

BESIDE_A_ZOO_TABLE = ("rejects.parquet", "checkpoints.json")  # which `ingest` writes too


class NothingFound(InputError):
    """A folder that holds no checkpoint."""


def find_networks(
    paths: Iterable[str], config: ArchitectureConfig, log: ReadingLog, with_logs: bool = False
) -> list[Source]:
    """Return the checkpoints and zoo tables at these paths. Whatever else a folder holds goes to the log."""
    return _without_shards([source for path in paths for source in _sources_at(path, config, log, with_logs)])


def _without_shards(sources: list[Source]) -> list[Source]:
    """A shell's `*` names an index's shards as well as the index."""
    named = [source.location for source in sources if not source.in_folder]
    files = [location for location in named if isinstance(location, Path)]
    parts = set(files) - set(without_parts(files))
    return [source for source in sources if source.location not in parts]


def find_any_networks(paths: Iterable[str], config: ArchitectureConfig, log: ReadingLog) -> list[Source]:
    """Return the same with their logs, and also the checkpoints of other families than the config's."""
    sources = []
    for path in paths:
        own_config = config
        if not os.path.isfile(path) and (guessed := guess_config([path], {})).family == "huggingface":
            own_config = config if config.family == guessed.family else guessed
        own_log = ReadingLog()
        found = find_networks([path], own_config, own_log, with_logs=not os.path.isfile(path))
        for name in own_log.names_by_clause.pop(not_of(get_family(own_config.family)), []):
            found += [replace(each, in_folder=True) for each in find_networks([name], config, own_log)]
        sources += sorted(found, key=lambda source: source.name)
        log.extend(own_log)
    return _without_shards(sources)


def named_source(path: Path) -> Source:
    """Return the source of a path that was named as one network. If nothing is there, it may be on a hub."""
    return Source(printable(path), path.absolute() if os.path.exists(path) else path)


def sources_in(
    place: Place,
    names: Mapping[Path, str],
    config: ArchitectureConfig,
    log: ReadingLog,
    with_logs: bool = False,
) -> list[Source]:
    """Return a source for each of these checkpoints, with what its run logged if that is needed or wanted."""
    family, sources = get_family(config.family), []
    logged = place.logs_of(names, log) if with_logs or config.from_hparams else {}
    for path, name in names.items():
        source = place.source_at(path, name, () if place.is_local else family.further_files(path, config))
        if own := logged.get(path):
            group = place.name_of(own.run) if own.run else None
            source = replace(
                source,
                settings=settings_from(config.from_hparams or {}, own.hparams),
                logged=own,
                group=group,
            )
        sources.append(source)
    return sources


def with_its_run(
    source: Source, config: ArchitectureConfig, log: ReadingLog, with_logs: bool = False
) -> Source:
    """Return the source of a checkpoint that was named by itself, with the same."""
    location = source.location
    if not (with_logs or config.from_hparams):
        return source
    if isinstance(location, Path) and location.is_absolute():
        place, path = Place("", Path(location.anchor)), location
    elif isinstance(location, Location):
        run = location.parent.parent if location.path.count("/") > 1 else location.parent
        place = Place.of(str(run))
        path = place.top / location.path[len(run.path) + 1 :]
    else:
        return source
    (found,) = sources_in(place, {path: source.name}, config, log, with_logs)
    return replace(found, location=location, in_folder=source.in_folder)


def logs_of(locations: Sequence[object], log: ReadingLog) -> list[Logged | None]:
    """Return what its run's logs say of each, or None unless it is a checkpoint that lies in a run."""
    paths: dict[Path, Path | Location] = {
        each: each for each in locations if isinstance(each, Path) and each.is_absolute()
    }
    place, objects = Place("", Path("/")), [each for each in locations if isinstance(each, Location)]
    if objects and (prefix := posixpath.commonpath([each.parent.path for each in objects])):
        place = Place.of(f"{objects[0].scheme}://{prefix}")
        paths |= {place.top / each.path[len(prefix) + 1 :]: each for each in objects}
    logs = {paths[path]: logged for path, logged in place.logs_of(paths, log).items()}
    return [logs.get(each) if isinstance(each, Path | Location) else None for each in locations]


def logs_by_name(sources: Sequence[Source], log: ReadingLog) -> dict[str, Logged | None]:
    """Return the same for sources. Those that were found in a folder may have their logs already."""
    has_logs = any(source.logged for source in sources)
    unread = [each for each in sources if not (each.logged or (has_logs and each.in_folder))]
    logs = zip(unread, logs_of([source.location for source in unread], log), strict=True)
    return {source.name: source.logged for source in sources} | {source.name: each for source, each in logs}


def runs_of(locations: Sequence[object]) -> list[str | None]:
    """Return the run of each, or None."""
    return [str(each.run) if each and each.run else None for each in logs_of(locations, ReadingLog())]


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
    if "://" not in arguments[0] and not os.path.exists(first := expand_home(arguments[0])):
        return first.suffix.lower() not in SUFFIXES and _may_be_on_hub(arguments[0], family)
    found = _checkpoints_at(arguments[0], family)
    if not found or any(map(os.path.isdir, found)):
        return bool(found)
    # Files that it would pass over, such as Keras models beside ONNX ones, may all be MLPs.
    files = [file for each in arguments for file in _checkpoints_at(each, get_family("mlp"))]
    files = [file for file in files if not is_training_file(file)]
    return len(family.checkpoints_among(files, [])) == len(files) and all(map(find_spec, family.requirements))


def _checkpoints_at(argument: str, family: Family[Any, Any]) -> list[Path]:
    is_object = buckets.is_in_bucket(argument) and buckets.stamp_of(Location.of(argument))
    if not is_object and not argument.startswith(HUB_PREFIX) and (place := Place.of(argument)).top.is_dir():
        return place.search(family).checkpoints
    file = Path(argument)
    return [each for each in family.checkpoints_among([file], []) if each == file]


def _sources_at(argument: str, config: ArchitectureConfig, log: ReadingLog, with_logs: bool) -> list[Source]:
    family, argument = get_family(config.family), argument.removeprefix("file://")
    if on_hub := hub_source(argument, family):
        return [on_hub]
    if buckets.is_in_bucket(argument) and (stamp := buckets.stamp_of(file := Location.of(argument))):
        source = (
            _table_source(file) if is_zoo_table(file.name) else Source(str(file), file, objects={file: stamp})
        )
        return [with_its_run(source, config, log, with_logs)]
    if "://" not in argument and not os.path.isdir(path := expand_home(argument)):
        if not os.path.exists(path) and not family.can_download(argument):
            raise InputError(f"{printable(argument)}: there is no such file or folder.")
        source = _table_source(Location.of(path)) if is_zoo_table(path.name) else named_source(path)
        return [with_its_run(source, config, log, with_logs)]

    place = Place.of(argument)
    if buckets.is_in_bucket(argument) and not place.objects:
        raise InputError(f"{argument}: there is no such file or folder.")
    checkpoints, skipped = place.search(family)
    tables = [file for file in skipped[OTHER_FILES] if file.parent == place.top and is_zoo_table(file.name)]
    if not tables and not checkpoints:
        other = format_at(place.top)
        advice = f" What it holds is {other}." if other else ""
        raise NothingFound(
            f"{printable(argument)} holds no {checkpoint_noun(family)}, and no zoo table.{advice}"
        )
    expected = {*tables, *(place.top / name for name in BESIDE_A_ZOO_TABLE if tables)}
    for reason, files in skipped.items():
        log.warn(reason, [place.full_name(file) for file in files if file not in expected])
    return [
        *(_table_source(Location.of(argument) / file.name) for file in tables),
        *sources_in(place, {file: place.full_name(file) for file in checkpoints}, config, log, with_logs),
    ]


def _table_source(file: Location) -> Source:
    return Source(str(file), ZooRows(file))
