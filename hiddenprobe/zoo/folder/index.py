"""Match a table of labels with a folder of checkpoints. No checkpoint is opened."""

import json
import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.core.paths import printable
from hiddenprobe.io.folders import SUFFIXES, FolderContents, search_folder
from hiddenprobe.io.label_tables import LabelTable, column_name, read_label_table
from hiddenprobe.io.numbers import numbers
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.registry import changed_config, get_family
from hiddenprobe.tasks.class_names import one_spelling
from hiddenprobe.tasks.labels import table_column
from hiddenprobe.tasks.registry import parse_labels
from hiddenprobe.tasks.task import Task
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.folder.splits import split_groups
from hiddenprobe.zoo.table import SCHEMA, SPLITS

OTHER_SHEETS = "sheets skipped, since only a workbook's first is read"
SPLIT_NAMES = {"training": "train", "testing": "test"} | dict.fromkeys(("valid", "validation", "dev"), "val")


@dataclass(frozen=True)
class Entry:
    name: str  # the path within the folder
    group: str
    split: str
    label: float
    config: ArchitectureConfig
    extras: dict[str, float | str]


@dataclass(frozen=True, eq=False)
class FolderIndex:
    zoo: FolderZoo
    entries: list[Entry]  # in order of name
    task: Task
    # The names of what was left out or is doubtful, under a few words that say why.
    remarks: dict[str, list[str]]
    files: list[str]  # every checkpoint that is there, with a label or without

    def configs(self) -> list[ArchitectureConfig]:
        """The distinct architecture settings of its entries."""
        shared = {id(entry.config): entry.config for entry in self.entries}
        return list({config.model_dump_json(): config for config in shared.values()}.values())

    def extra_types(self) -> dict[str, pa.DataType]:
        """The type of each further column of the label table."""
        return {
            name: pa.string() if isinstance(value, str) else pa.float64()
            for entry in self.entries
            for name, value in entry.extras.items()
        }


def file_name(cell: Any, folder: Path | None = None) -> str:
    """A cell of the column `file`, spelled one way."""
    name = posixpath.normpath(unicodedata.normalize("NFC", str(cell)).replace("\\", "/"))
    if folder and Path(name).is_absolute() and "\0" not in name:
        # A link may lead into the folder, or out of it.
        for parent in (Path(os.path.realpath(Path(name).parent)), Path(name).parent):
            if parent.is_relative_to(folder):
                return (parent.relative_to(folder) / Path(name).name).as_posix()
    return name


def settings_by_line(sheet: LabelTable, family: str, decimal: str | None) -> dict[int, dict[str, Any]]:
    """What each row says of its checkpoint's architecture."""
    config_class = get_family(family).config_class
    keys = [key for key in config_class.columns if key in sheet.columns]
    numeric = [key for key in keys if config_class.model_fields[key].annotation == float | None]
    parsed = {key: numbers(sheet, key, decimal) for key in numeric}
    return {
        line: {
            key: value
            for key in keys
            if (value := parsed[key].get(line) if key in parsed else row.get(key)) is not None
        }
        for line, row in sheet.rows.items()
    }


def index_folder(zoo: FolderZoo) -> FolderIndex:
    if not zoo.source.is_dir():
        raise InputError(f"zoo.source: {zoo.source} is not a folder.")
    target, remarks = column_name(zoo.target), defaultdict[str, list[str]](list)
    sheet = read_label_table(zoo.labels, ["file", zoo.target])
    contents = search_folder(zoo.source)
    found = [printable(file.relative_to(zoo.source)) for file in contents.checkpoints]
    on_disk = {file_name(name): name for name in found}
    names = {}
    for line, row in sheet.rows.items():
        name = file_name(row.get("file", ""), zoo.source)
        name = on_disk.get(name, name)
        if not name.startswith(("/", "../")) and os.path.isfile(zoo.source / name):
            names[line] = name
        else:
            remarks["labels without a file"].append(name if "file" in row else f"line {line}")
    if not names:
        example = f"It has '{found[0]}'" if found else f"It has no {', '.join(SUFFIXES)} file"
        listed = "".join(f", and the table '{name}'" for name in remarks["labels without a file"][:1])
        raise InputError(f"{zoo.labels} names no checkpoint in {zoo.source}. {example}{listed}.")

    # A row without a file, such as one of totals, has no say in how the columns are read.
    sheet = replace(sheet, rows={line: sheet.rows[line] for line in names})
    task, labels = parse_labels(table_column(sheet, target, zoo.decimal, zoo.task is not None), zoo.task)
    configs, extras = _blueprints(sheet, zoo, list(labels)), _extras(sheet, zoo.decimal)
    entries: dict[str, Entry] = {}
    groups = {line: str(sheet.rows[line].get("group", names[line])) for line in labels}
    spelling = one_spelling(groups.values())
    for line, label in labels.items():
        name, group = names[line], spelling[groups[line]]
        entry = Entry(name, group, _split(sheet, line), label, configs[line], extras[line])
        if replace(first := entries.setdefault(name, entry), extras=entry.extras) != entry:
            raise InputError(f"{sheet.at(line)}: '{name}' is listed twice, and the duplicate rows differ.")
        if first is not entry:
            remarks["duplicate rows, taken once"].append(name)
    if not entries:
        raise InputError(f"{zoo.labels}: no checkpoint has a value under '{zoo.target}'.")
    remarks["files without a label"] = sorted({*found, *names.values()} - entries.keys())
    remarks |= _skipped(contents, zoo, names.values())
    remarks[OTHER_SHEETS] = list(sheet.other_sheets)
    ordered = [entries[name] for name in sorted(entries)]
    if "split" not in sheet.columns:
        ordered = _with_splits(ordered, zoo, task.categorical)
    files = sorted({*names.values(), *(name for name in found if os.path.isfile(zoo.source / name))})
    return FolderIndex(zoo, ordered, task, {kind: own for kind, own in remarks.items() if own}, files)


def _skipped(contents: FolderContents, zoo: FolderZoo, named: Iterable[str]) -> dict[str, list[str]]:
    """What the search of the folder passed over, less the table itself and all that it names."""
    if not contents.skipped:
        return {}
    used = {zoo.labels, *(zoo.source / name for name in named)}
    used |= {folder for parent in {path.parent for path in used} for folder in (parent, *parent.parents)}
    return {
        why: [printable(path.relative_to(zoo.source)) for path in paths if path not in used]
        for why, paths in contents.skipped.items()
    }


def _split(sheet: LabelTable, line: int) -> str:
    if "split" not in sheet.columns:
        return ""
    given = str(sheet.rows[line].get("split", "")).casefold()
    if (split := SPLIT_NAMES.get(given, given)) not in SPLITS:
        raise InputError(f"{sheet.at(line)}: {unknown('split', given, SPLITS)}")
    return split


def _with_splits(entries: list[Entry], zoo: FolderZoo, categorical: bool) -> list[Entry]:
    shares = {"train": 1 - zoo.val_share - zoo.test_share, "val": zoo.val_share, "test": zoo.test_share}
    groups = [entry.group for entry in entries]
    if len(set(groups)) < sum(map(bool, shares.values())):
        raise InputError(f"{zoo.labels}: {len(set(groups))} groups are too few to fill the splits.")
    splits = split_groups(groups, [entry.label for entry in entries], categorical, shares, zoo.seed)
    return [replace(entry, split=splits[entry.group]) for entry in entries]


def _blueprints(sheet: LabelTable, zoo: FolderZoo, lines: list[int]) -> dict[int, ArchitectureConfig]:
    shared, known, configs = zoo.architecture, {}, {}
    settings = settings_by_line(sheet, shared.family, zoo.decimal)
    for line in lines:
        if shared.import_path and sheet.rows[line].get("factory", shared.import_path) != shared.import_path:
            raise InputError(
                f"{sheet.at(line)}: a table cannot name code. Use one factory, and a column 'arguments'."
            )
        if (key := repr(settings[line])) not in known:
            known[key] = changed_config(shared, settings[line], sheet.at(line))
            if missing := known[key].missing():
                column = ", or in a column of that name" if missing[0] in shared.columns else ""
                raise InputError(
                    f"{sheet.rows[line]['file']} has no {' or '.join(missing)}, which weights do not say. "
                    f"Give it as zoo.architecture.{missing[0]}{column}."
                )
        configs[line] = known[key]
    return configs


def _extras(sheet: LabelTable, decimal: str | None) -> dict[int, dict[str, float | str]]:
    """The other columns, as numbers where all of one are."""
    extras: dict[int, dict[str, float | str]] = {line: {} for line in sheet.rows}
    for column in sheet.columns:
        if column in ("file", "group", "split"):
            continue
        cells = {line: row[column] for line, row in sheet.rows.items() if column in row}
        values: dict[int, Any] = {
            line: each if isinstance(each, str) else json.dumps(each, default=str)
            for line, each in cells.items()
        }
        with suppress(InputError):
            values = numbers(sheet, column, decimal) or values
        for line, value in values.items():
            extras[line][f"source_{column}" if column in SCHEMA.names else column] = value
    return extras
