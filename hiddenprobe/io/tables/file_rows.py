"""Tables with a row for each checkpoint, whose columns may give it architecture settings of its own."""

import os
import posixpath
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source
from hiddenprobe.io.tables.label_tables import LabelTable
from hiddenprobe.io.tables.numbers import numbers
from hiddenprobe.networks.model_folders import HUB_PREFIX
from hiddenprobe.networks.registry import get_family
from hiddenprobe.networks.shard_index import is_index
from hiddenprobe.networks.state_dicts import quoted

OTHER_SHEETS = "sheets skipped, since only a workbook's first is read"


def file_name(cell: Any, folder: Path | str | None = None) -> str:
    """Normalise a cell of the column `file`. An absolute path inside `folder` becomes relative to it."""
    if isinstance(folder, str):  # an address
        cell, folder = str(cell).removeprefix(f"{folder}/"), None
    name = posixpath.normpath(
        unicodedata.normalize("NFC", str(cell)).removeprefix(HUB_PREFIX).replace("\\", "/")
    )
    if folder and Path(name).is_absolute() and "\0" not in name:
        # A link may lead into the folder, or out of it.
        for parent in (Path(os.path.realpath(Path(name).parent)), Path(name).parent):
            if parent.is_relative_to(folder):
                return (parent.relative_to(folder) / Path(name).name).as_posix()
    return name


def settings_by_line(table: LabelTable, family: str, decimal: str | None) -> dict[int, dict[str, Any]]:
    """Return the architecture settings that each row gives, by its line number."""
    config_class = get_family(family).config_class
    keys = [key for key in config_class.columns if key in table.columns]
    numeric = [key for key in keys if config_class.model_fields[key].annotation == float | None]
    with taken_as_ours(numeric):
        parsed = {key: numbers(table, key, decimal) for key in numeric}
    return {
        line: {
            key: value
            for key in keys
            if (value := parsed[key].get(line) if key in parsed else row.get(key)) is not None
        }
        for line, row in table.rows.items()
    }


@contextmanager
def taken_as_ours(columns: Sequence[str]) -> Iterator[None]:
    """Add to an error that these columns were read, since a tracker may use their names for other things."""
    try:
        yield
    except InputError as error:
        if not columns:
            raise
        raise InputError(
            f"{error} The column {quoted(columns)} was taken as HiddenProbe's own of that name. If it means "
            "something else, rename it."
        ) from None


def rows_differ(table: LabelTable, line: int, name: str) -> InputError:
    return InputError(f"{table.at(line)}: '{name}' is listed twice, and the duplicate rows differ.")


def with_table_settings(
    sources: Sequence[Source], table: LabelTable, family: str, log: ReadingLog
) -> list[Source]:
    """Return the sources with the settings of their rows, which may name a file from any folder above it."""
    by_file: dict[str, dict[str, Any]] = {}
    for line, settings in settings_by_line(table, family, None).items():
        if "file" not in table.rows[line]:
            log.warn("--settings rows without a file", [f"line {line}"])
            continue
        name = file_name(table.rows[line]["file"])
        if by_file.setdefault(name, settings) != settings:
            raise rows_differ(table, line, name)
    rows = [next((name for name in _spellings(source) if name in by_file), "") for source in sources]
    used_rows, used_columns = set(rows), {"file", *get_family(family).config_class.columns}
    log.warn("--settings rows that match no checkpoint", [name for name in by_file if name not in used_rows])
    log.warn(
        "--settings columns that are no architecture setting",
        [name for name in table.columns if name not in used_columns],
    )
    log.warn(OTHER_SHEETS, table.other_sheets)
    return [source.with_settings(by_file.get(row, {})) for source, row in zip(sources, rows, strict=True)]


def _spellings(source: Source) -> list[str]:
    """Return the names that a table may give a checkpoint, the fullest first."""
    if not isinstance(source.location, Path | Location):
        return []
    parts = Path(file_name(source.location)).parts
    paths = [Path(*parts[start:]) for start in range(len(parts))]
    if is_index(paths[0]):
        paths = [spelling for path in paths for spelling in (path, path.parent)]
    return [path.as_posix() for path in paths]
