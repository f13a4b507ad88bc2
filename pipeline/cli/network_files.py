"""The networks that a command line names: checkpoints, folders of them, and zoo tables."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hiddenprobe.core.errors import InputError, remark
from hiddenprobe.core.paths import expand_home, printable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.folders.parts import all_files_of, in_batches, without_parts
from hiddenprobe.io.folders.search import OTHER_FILES, SUFFIXES, search_folder
from hiddenprobe.io.formats.shards import is_index
from hiddenprobe.io.tables.label_tables import LabelTable
from hiddenprobe.networks.model_folders import HUB_NAME
from hiddenprobe.networks.registry import get_family
from hiddenprobe.zoo.folder.index import OTHER_SHEETS, file_name, settings_by_line
from stages.predict import CheckpointFile, Networks, TableRows

SHARD_SIZE = 256  # checkpoints
MAX_NAMED = 20  # networks that a warning or an error lists


class NetworkFiles(NamedTuple):
    shards: list[Networks]
    warnings: list[str]  # one for each reason that something was skipped


def find_networks(
    paths: Sequence[str],
    overrides: Mapping[str, Any] | None = None,
    settings: LabelTable | None = None,
    family: str = "",
) -> NetworkFiles:
    """Find the networks at `paths`. A checkpoint's row in the `settings` table outranks `overrides`."""
    tables, files, skipped = list[Location](), list[Path](), defaultdict[str, list[str]](list)
    named, reads_folders = set[Path](), bool(family) and get_family(family).reads_folders
    for argument in paths:
        new_tables, new_files = _search(argument, skipped, reads_folders)
        if not new_tables and not new_files:
            wanted = "folder with a config.json" if reads_folders else f"{', '.join(SUFFIXES)} file"
            raise InputError(f"{printable(argument)} holds no {wanted}, and no zoo table.")
        tables += new_tables
        files += new_files
        if len(new_files) == 1 and not os.path.isdir(_local_path(argument)):
            named.add(new_files[0])
    if tables and (overrides or settings):
        skipped["zoo tables, which keep their own architecture settings"] = list(map(str, tables))

    by_file = _settings_by_file(settings, family) if settings else {}
    checkpoints, used_rows = [], set()
    for path in without_parts(files):
        # The table may name a file from any folder above it; the fullest name wins.
        parts = Path(file_name(path.absolute())).parts
        names = [Path(*parts[start:]).as_posix() for start in range(len(parts))]
        if is_index(path):
            names = [spelling for name in names for spelling in (name, Path(name).parent.as_posix())]
        row = next((name for name in names if name in by_file), "")
        used_rows.add(row)
        file_settings = {**(overrides or {}), **by_file.get(row, {})}
        location = (
            path if reads_folders and not os.path.exists(path) else path.absolute()
        )  # a Hub name stays as it is
        checkpoints.append(CheckpointFile(printable(path), location, file_settings, path not in named))
    if settings:
        skipped["--settings rows that match no checkpoint"] = [
            name for name in by_file if name not in used_rows
        ]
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
        *map(TableRows, tables),
        *in_batches(checkpoints, lambda checkpoint: checkpoint.path, SHARD_SIZE),
    ]
    return NetworkFiles(shards, [remark(reason, names) for reason, names in skipped.items() if names])


def refusal(reasons: Sequence[str], participle: str) -> InputError:
    """Return the error that a command ends with, after it has done what it could."""
    lines = [f"{len(reasons):,} could not be {participle}:", *reasons[:MAX_NAMED]]
    if len(reasons) > MAX_NAMED:
        lines.append(f"... and {len(reasons) - MAX_NAMED:,} more.")
    return InputError("\n".join(lines))


def _search(
    argument: str, skipped: dict[str, list[str]], reads_folders: bool
) -> tuple[list[Location], list[Path]]:
    """Return the zoo tables and the checkpoints at one path. Anything else is added to `skipped`."""
    if "://" in argument and not argument.startswith("file://"):
        location = Location.of(argument)
        if not location.exists():
            raise InputError(f"{argument}: there is no such file or folder.")
        inside = [location] if location.size() is not None else location.children()
        if tables := [file for file in inside if _is_zoo_table(file.name)]:
            return tables, []
        raise InputError(f"{argument}: only a zoo table is read from an object store.")
    path = _local_path(argument)
    if not os.path.exists(path) and not (reads_folders and HUB_NAME.fullmatch(argument)):
        raise InputError(f"{printable(argument)}: there is no such file or folder.")
    if not path.is_dir():
        return ([Location.of(path)], []) if _is_zoo_table(path.name) else ([], [path])
    contents = search_folder(path, reads_folders)
    table_files = [
        file
        for file in contents.skipped.get(OTHER_FILES, ())
        if file.parent == path and _is_zoo_table(file.name)
    ]
    expected = {*table_files, path / "rejects.parquet", *all_files_of(contents.checkpoints)}
    for reason, files in contents.skipped.items():
        skipped[reason] += [printable(file) for file in files if file not in expected]
    return list(map(Location.of, table_files)), contents.checkpoints


def _local_path(argument: str) -> Path:
    return expand_home(argument.removeprefix("file://"))


def _is_zoo_table(name: str) -> bool:
    return name.startswith("zoo-") and name.endswith(".parquet")


def _settings_by_file(table: LabelTable, family: str) -> dict[str, dict[str, Any]]:
    by_file: dict[str, dict[str, Any]] = {}
    for line, settings in settings_by_line(table, family, None).items():
        if "file" in table.rows[line]:
            name = file_name(table.rows[line]["file"])
            if by_file.setdefault(name, settings) != settings:
                raise InputError(
                    f"{table.at(line)}: '{name}' is listed twice, and the duplicate rows differ."
                )
    return by_file
