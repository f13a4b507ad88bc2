"""Match a table of labels with a folder of checkpoints. No checkpoint is loaded."""

import json
import math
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

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.paths import printable
from hiddenprobe.io.checkpoint import LoadedNetwork, load_network
from hiddenprobe.io.folders.parts import all_files_of
from hiddenprobe.io.folders.search import (
    SHARED_SUFFIXES,
    SUFFIXES,
    TRAINING_FILES,
    FolderContents,
    is_training_file,
    search_folder,
)
from hiddenprobe.io.folders.strays import reason_to_skip
from hiddenprobe.io.formats.detection import may_state_settings
from hiddenprobe.io.formats.shards import indexes_in
from hiddenprobe.io.tables.label_tables import LabelTable, column_name, read_label_table
from hiddenprobe.io.tables.numbers import numbers
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.model_folders import HUB_NAME, is_model_folder
from hiddenprobe.networks.registry import changed_config, get_family
from hiddenprobe.networks.state_dicts import quoted
from hiddenprobe.tasks.class_names import one_spelling
from hiddenprobe.tasks.labels import table_column
from hiddenprobe.tasks.registry import parse_labels
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.tasks.task import Label, Task
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.folder.splits import split_groups, split_named
from hiddenprobe.zoo.table import SCHEMA

OTHER_SHEETS = "sheets skipped, since only a workbook's first is read"


@dataclass(frozen=True)
class FolderEntry:
    """A checkpoint that has a label."""

    name: str  # the path within the folder
    group: str
    split: str
    label: Label
    config: ArchitectureConfig
    extras: dict[str, float | str]  # the label table's other columns
    on_hub: bool = False  # whether `name` is that of a model on the Hugging Face Hub

    def load(self, zoo: FolderZoo) -> LoadedNetwork:
        """Return the network, or raise Unreadable."""
        path = Path(self.name) if self.on_hub else zoo.source / self.name
        return load_network(path, self.name, self.config, int(zoo.max_member_mb * 2**20))


@dataclass(frozen=True, eq=False)
class FolderIndex:
    """A folder's labelled checkpoints, and what was left out."""

    zoo: FolderZoo
    entries: list[FolderEntry]  # in order of name
    task: Task
    # The names of what was left out or is doubtful, by reason.
    remarks: dict[str, list[str]]
    files: list[str]  # every checkpoint that is there, with a label or without

    def configs(self) -> list[ArchitectureConfig]:
        """Return the distinct architecture settings that the user gave the entries."""
        shared = {id(entry.config): entry.config for entry in self.entries}
        return list({config.model_dump_json(): config for config in shared.values()}.values())

    def extra_types(self) -> dict[str, pa.DataType]:
        """Return the type of each extra column of the label table."""
        return {
            name: pa.string() if isinstance(value, str) else pa.float64()
            for entry in self.entries
            for name, value in entry.extras.items()
        }


def file_name(cell: Any, folder: Path | None = None) -> str:
    """Normalise a cell of the column `file`. An absolute path inside `folder` becomes relative to it."""
    name = posixpath.normpath(unicodedata.normalize("NFC", str(cell)).replace("\\", "/"))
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
    parsed = {key: numbers(table, key, decimal) for key in numeric}
    return {
        line: {
            key: value
            for key in keys
            if (value := parsed[key].get(line) if key in parsed else row.get(key)) is not None
        }
        for line, row in table.rows.items()
    }


def index_folder(zoo: FolderZoo) -> FolderIndex:
    """Read the zoo's label table, match it with the folder, and draw the splits if the table has none."""
    if not zoo.source.is_dir():
        raise InputError(f"zoo.source: {zoo.source} is not a folder.")
    if zoo.labels is None or zoo.target is None:
        return _index_without_labels(zoo)
    table, remarks = read_label_table(zoo.labels, ["file", *zoo.targets]), defaultdict[str, list[str]](list)
    reads_folders = get_family(zoo.network_family).reads_folders
    contents = search_folder(zoo.source, reads_folders)
    checkpoints = [printable(file.relative_to(zoo.source)) for file in contents.checkpoints]
    on_disk = {file_name(name): name for name in checkpoints}
    name_by_line, hub_names = {}, set()
    for line, row in table.rows.items():
        name = file_name(row.get("file", ""), zoo.source)
        if "file" in row:
            name = on_disk.get(name) or (_folder_or_name if reads_folders else _index_or_name)(
                zoo.source, name
            )
        if "file" in row and _is_checkpoint(zoo.source, name, reads_folders):
            name_by_line[line] = name
        elif reads_folders and _may_be_on_hub(zoo.source, name):
            name_by_line[line] = name
            hub_names.add(name)
        else:
            remarks["labels without a file"].append(name if "file" in row else f"line {line}")
    if not name_by_line:
        wanted = "folder with a config.json" if reads_folders else f"{', '.join(SUFFIXES)} file"
        example = f"It has '{checkpoints[0]}'" if checkpoints else f"It has no {wanted}"
        if unmatched := remarks["labels without a file"]:
            example += f", and the table '{unmatched[0]}'"
        raise InputError(f"{zoo.labels} names no checkpoint in {zoo.source}. {example}.")

    # A row without a file, such as one of totals, must not affect how the columns are parsed.
    table = replace(table, rows={line: table.rows[line] for line in name_by_line})
    columns = {name: table_column(table, column_name(name), zoo.decimal, zoo.task) for name in zoo.targets}
    task, labels = parse_labels(columns, zoo.task)
    configs, extras = (
        _configs_by_line(table, zoo, {line: name_by_line[line] for line in labels}),
        _extras_by_line(table, zoo.decimal),
    )
    entries: dict[str, FolderEntry] = {}
    groups = {line: str(table.rows[line].get("group", name_by_line[line])) for line in labels}
    spelling = one_spelling(groups.values())
    for line, label in labels.items():
        name, group = name_by_line[line], spelling[groups[line]]
        entry = FolderEntry(
            name, group, _split(table, line), label, configs[line], extras[line], name in hub_names
        )
        earlier = entries.setdefault(name, entry)
        if replace(earlier, extras=entry.extras) != entry:
            raise InputError(f"{table.at(line)}: '{name}' is listed twice, and the duplicate rows differ.")
        if earlier is not entry:
            remarks["duplicate rows, taken once"].append(name)
    if not entries:
        raise InputError(f"{zoo.labels}: no checkpoint has a value under {quoted(zoo.targets)}.")
    named = set(name_by_line.values())
    training_files = {name for name in set(checkpoints) - named if is_training_file(Path(name))}
    remarks["files without a label"] = sorted({*checkpoints, *named} - entries.keys() - training_files)
    remarks[TRAINING_FILES] = sorted(training_files)
    remarks |= _skipped(contents, zoo, name_by_line.values())
    remarks[OTHER_SHEETS] = list(table.other_sheets)
    ordered = [entries[name] for name in sorted(entries)]
    if "split" not in table.columns:
        ordered = _with_splits(ordered, zoo, task)
    files = sorted(name for name in {*named, *checkpoints} if _is_checkpoint(zoo.source, name, reads_folders))
    return FolderIndex(
        zoo, ordered, task, {reason: names for reason, names in remarks.items() if names}, files
    )


def _index_without_labels(zoo: FolderZoo) -> FolderIndex:
    """Return every checkpoint, in one split and with NaN for its label."""
    contents = search_folder(zoo.source, get_family(zoo.network_family).reads_folders)
    names = sorted(printable(file.relative_to(zoo.source)) for file in contents.checkpoints)
    remarks, entries = defaultdict[str, list[str]](list, _skipped(contents, zoo, names)), []
    for name in names:
        # Only a file whose ending never promised a network is opened here.
        may_be_other = name.lower().endswith(SHARED_SUFFIXES) or is_training_file(Path(name))
        if reason := may_be_other and reason_to_skip(zoo.source / name):
            remarks[reason].append(name)
        else:
            entries.append(FolderEntry(name, name, "train", math.nan, zoo.architecture, {}))
    if not entries:
        raise InputError(f"zoo.source: {zoo.source} holds no checkpoint of the family {zoo.network_family}.")
    files = [entry.name for entry in entries if os.path.exists(zoo.source / entry.name)]
    return FolderIndex(
        zoo, entries, Regression(), {reason: names for reason, names in remarks.items() if names}, files
    )


def _is_checkpoint(source: Path, name: str, reads_folders: bool) -> bool:
    return not name.startswith(("/", "../")) and (is_model_folder if reads_folders else os.path.isfile)(
        source / name
    )


def _may_be_on_hub(source: Path, name: str) -> bool:
    """Return whether `name` is "organisation/model", where the folder has no such organisation."""
    return (
        "/" in name and bool(HUB_NAME.fullmatch(name)) and not os.path.exists(source / name.partition("/")[0])
    )


def _folder_or_name(source: Path, name: str) -> str:
    """Return the name of a model's folder, if `name` is one of its files."""
    parent = posixpath.dirname(name) or "."
    return parent if os.path.isfile(source / name) and is_model_folder(source / parent) else name


def _index_or_name(source: Path, name: str) -> str:
    """Return the name of the index, if `name` is the folder of a checkpoint in shards."""
    indexes = [] if name.startswith(("/", "../")) else indexes_in(source / name)
    return printable(indexes[0].relative_to(source)) if len(indexes) == 1 else name


def _skipped(contents: FolderContents, zoo: FolderZoo, named: Iterable[str]) -> dict[str, list[str]]:
    """Return the skipped paths by reason, except the label table and the files that it names."""
    if not contents.skipped:
        return {}
    used = {*filter(None, [zoo.labels]), *all_files_of(zoo.source / name for name in named)}
    used |= {folder for parent in {path.parent for path in used} for folder in (parent, *parent.parents)}
    return {
        reason: [printable(path.relative_to(zoo.source)) for path in paths if path not in used]
        for reason, paths in contents.skipped.items()
    }


def _split(table: LabelTable, line: int) -> str:
    if "split" not in table.columns:
        return ""
    return split_named(table.rows[line].get("split", ""), table.at(line))


def _with_splits(entries: list[FolderEntry], zoo: FolderZoo, task: Task) -> list[FolderEntry]:
    fractions = {"train": 1 - zoo.val_share - zoo.test_share, "val": zoo.val_share, "test": zoo.test_share}
    groups = [entry.group for entry in entries]
    if len(set(groups)) < sum(map(bool, fractions.values())):
        raise InputError(f"{zoo.labels}: {len(set(groups))} groups are too few to fill the splits.")
    strata = task.strata([entry.label for entry in entries])
    splits = split_groups(groups, strata, task.categorical, fractions, zoo.seed)
    return [replace(entry, split=splits[entry.group]) for entry in entries]


def _configs_by_line(
    table: LabelTable, zoo: FolderZoo, names: dict[int, str]
) -> dict[int, ArchitectureConfig]:
    """Return each row's architecture config. Rows with equal settings share one object."""
    shared, distinct, configs = zoo.architecture, {}, {}
    settings = settings_by_line(table, shared.family, zoo.decimal)
    for line, name in names.items():
        if shared.import_path and table.rows[line].get("factory", shared.import_path) != shared.import_path:
            raise InputError(
                f"{table.at(line)}: a table cannot name code. Use one factory, and a column 'arguments'."
            )
        if (key := repr(settings[line])) not in distinct:
            distinct[key] = changed_config(shared, settings[line], table.at(line))
        missing = distinct[key].missing()
        if missing and (shared.import_path or not may_state_settings(zoo.source / name)):
            column = ", or in a column of that name" if missing[0] in shared.columns else ""
            raise InputError(
                f"{table.rows[line]['file']} has no {' or '.join(missing)}, which weights do not say. "
                f"Give it as zoo.architecture.{missing[0]}{column}."
            )
        configs[line] = distinct[key]
    return configs


def _extras_by_line(table: LabelTable, decimal: str | None) -> dict[int, dict[str, float | str]]:
    """Return each row's other columns. A column is numeric only if all of its cells are numbers."""
    extras: dict[int, dict[str, float | str]] = {line: {} for line in table.rows}
    for column in table.columns:
        if column in ("file", "group", "split"):
            continue
        cells = {line: row[column] for line, row in table.rows.items() if column in row}
        values: dict[int, Any] = {
            line: cell if isinstance(cell, str) else json.dumps(cell, default=str)
            for line, cell in cells.items()
        }
        with suppress(InputError):
            values = numbers(table, column, decimal) or values
        for line, value in values.items():
            extras[line][f"source_{column}" if column in SCHEMA.names else column] = value
    return extras
