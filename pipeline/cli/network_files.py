"""The networks that a command line names: checkpoints, folders of them, and zoo tables."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hiddenprobe.core.errors import InputError, remark
from hiddenprobe.core.paths import expand_home, printable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.folders import OTHER_FILES, SUFFIXES, search_folder
from hiddenprobe.io.label_tables import LabelTable
from hiddenprobe.io.states import in_batches
from hiddenprobe.networks.registry import get_family
from hiddenprobe.zoo.folder.index import OTHER_SHEETS, file_name, settings_by_line
from stages.predict import CheckpointFile, Networks

SHARD_SIZE = 256  # checkpoints


class NetworkFiles(NamedTuple):
    shards: list[Networks]
    warnings: list[str]  # a sentence for each kind of thing that was passed over


def find_networks(
    paths: Sequence[str],
    changes: Mapping[str, Any] | None = None,
    settings: LabelTable | None = None,
    family: str = "",
) -> NetworkFiles:
    """A checkpoint's settings are `changes`, and over those its own row in the table of `settings`."""
    tables, files, skipped = list[Location](), list[Path](), defaultdict[str, list[str]](list)
    for given in paths:
        own_tables, own_files = _search(given, skipped)
        if not own_tables and not own_files:
            raise InputError(f"{printable(given)} holds no {', '.join(SUFFIXES)} file, and no zoo table.")
        tables += own_tables
        files += own_files
    if tables and (changes or settings):
        skipped["zoo tables, which keep their own architecture settings"] = list(map(str, tables))

    by_file, checkpoints, used = _settings_by_file(settings, family) if settings else {}, [], set()
    for path in files:
        # The table may name a file from any folder above it; the fullest name wins.
        parts = Path(file_name(path.absolute())).parts
        names = (Path(*parts[start:]).as_posix() for start in range(len(parts)))
        row = next((name for name in names if name in by_file), "")
        used.add(row)
        checkpoints.append(
            CheckpointFile(printable(path), path.absolute(), {**(changes or {}), **by_file.get(row, {})})
        )
    if settings:
        skipped["--settings rows that match no checkpoint"] = [name for name in by_file if name not in used]
        skipped["--settings rows without a file"] = [
            f"line {line}" for line, row in settings.rows.items() if "file" not in row
        ]
        skipped["--settings columns that are no architecture setting"] = [
            name
            for name in settings.columns
            if name != "file" and name not in get_family(family).config_class.columns
        ]
        skipped[OTHER_SHEETS] = list(settings.other_sheets)
    shards: list[Networks] = [
        *tables,
        *in_batches(checkpoints, lambda checkpoint: checkpoint.path, SHARD_SIZE),
    ]
    return NetworkFiles(shards, [remark(why, names) for why, names in skipped.items() if names])


def _search(given: str, skipped: dict[str, list[str]]) -> tuple[list[Location], list[Path]]:
    """The zoo tables and the checkpoints at one path. What else is there is added to `skipped`."""
    if "://" in given and not given.startswith("file://"):
        place = Location.of(given)
        if not place.exists():
            raise InputError(f"{given}: there is no such file or folder.")
        inside = [place] if place.size() is not None else place.children()
        if tables := [file for file in inside if _is_zoo_table(file.name)]:
            return tables, []
        raise InputError(f"{given}: only a zoo table is read from an object store.")
    path = expand_home(given.removeprefix("file://"))
    if not os.path.exists(path):
        raise InputError(f"{printable(given)}: there is no such file or folder.")
    if not path.is_dir():
        return ([Location.of(path)], []) if _is_zoo_table(path.name) else ([], [path])
    contents = search_folder(path)
    table_files = [
        file
        for file in contents.skipped.get(OTHER_FILES, ())
        if file.parent == path and _is_zoo_table(file.name)
    ]
    expected = {*table_files, path / "rejects.parquet"}
    for why, files in contents.skipped.items():
        skipped[why] += [printable(file) for file in files if file not in expected]
    return list(map(Location.of, table_files)), contents.checkpoints


def _is_zoo_table(name: str) -> bool:
    return name.startswith("zoo-") and name.endswith(".parquet")


def _settings_by_file(sheet: LabelTable, family: str) -> dict[str, dict[str, Any]]:
    by_file: dict[str, dict[str, Any]] = {}
    for line, settings in settings_by_line(sheet, family, None).items():
        if "file" in sheet.rows[line]:
            name = file_name(sheet.rows[line]["file"])
            if by_file.setdefault(name, settings) != settings:
                raise InputError(
                    f"{sheet.at(line)}: '{name}' is listed twice, and the duplicate rows differ."
                )
    return by_file
