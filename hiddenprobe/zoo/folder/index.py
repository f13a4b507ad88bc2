"""Find a folder zoo's checkpoints, and match its labels with them. No weights are read."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from hiddenprobe.core.buckets import is_in_bucket
from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.core.paths import printable
from hiddenprobe.io.find import checkpoint_at, hub_source, sources_in
from hiddenprobe.io.folders.search import checkpoint_noun, without_parts_of
from hiddenprobe.io.formats.detection import may_state_settings
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.places import Place
from hiddenprobe.io.sources import Source
from hiddenprobe.io.tables.file_rows import (
    OTHER_SHEETS,
    file_name,
    rows_differ,
    settings_by_line,
    taken_as_ours,
)
from hiddenprobe.io.tables.label_tables import LabelTable, column_name, read_label_table
from hiddenprobe.io.tables.numbers import numbers
from hiddenprobe.networks import hparams
from hiddenprobe.networks.model_folders import HUB_PREFIX
from hiddenprobe.networks.registry import changed_config, get_family
from hiddenprobe.networks.state_dicts import quoted
from hiddenprobe.tasks.class_names import one_spelling
from hiddenprobe.tasks.labels import table_column
from hiddenprobe.tasks.registry import parse_labels
from hiddenprobe.zoo.checks import CheckedZoo, check_and_split
from hiddenprobe.zoo.folder.logged_labels import logged_table
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.inventory import Inventory
from hiddenprobe.zoo.labels import LabelRow, ZooLabels
from hiddenprobe.zoo.splits import check_fills_splits, split_named
from hiddenprobe.zoo.table import SCHEMA

WITHOUT_A_FILE = "labels without a file"


@dataclass(frozen=True, eq=False)
class FolderIndex:
    zoo: FolderZoo
    sources: list[Source]  # every checkpoint, with a label or without, in order of name
    labels: ZooLabels | None
    log: ReadingLog  # of what else the folder and the table hold


def index_folder(zoo: FolderZoo) -> FolderIndex:
    """Return the checkpoints, and their labels as the table or the logs have them."""
    place, log = Place.of(zoo.source), ReadingLog()
    if not place.top.is_dir() or (is_in_bucket(zoo.source) and not place.objects):
        raise InputError(f"zoo.source: {zoo.source} is not a folder.")
    checkpoints, skipped = place.search(get_family(zoo.network_family))
    paths = {_name_of(path, place): path for path in checkpoints}
    table = read_label_table(zoo.labels, ["file", *zoo.targets]) if zoo.labels else None
    if not table and not paths:
        raise InputError(f"zoo.source: {zoo.source} holds no checkpoint of the family {zoo.network_family}.")
    matches = _match_rows(table, paths, place, zoo, log) if table else {}

    # A table may name a checkpoint that the search passed over, such as one in a hidden folder.
    added = [
        path for path in matches.values() if isinstance(path, Path) and _name_of(path, place) not in paths
    ]
    names = {path: _name_of(path, place) for path in (*checkpoints, *added)}
    # A split of the user's own is kept, even if it parts a run.
    needs_runs = not (table and {"group", "split"} & set(table.columns))
    by_path = dict(zip(names, sources_in(place, names, zoo.architecture, log, needs_runs), strict=True))
    sources, labels = {source.name: source for source in by_path.values()}, None
    if zoo.has_labels:
        source_by_line = {
            line: by_path[each] if isinstance(each, Path) else each for line, each in matches.items()
        }
        if not table:
            source_by_line = dict(enumerate(by_path.values(), 1))
            table = logged_table(source_by_line, zoo)
        # A row without a file, such as one of totals, must not affect how the columns are parsed.
        table = replace(table, rows={line: table.rows[line] for line in source_by_line})
        labels, named = _read_rows(table, source_by_line, zoo, log)
        sources |= {source.name: source for source in named}
        log.warn(OTHER_SHEETS, table.other_sheets)
    _check_hparams(zoo, list(sources.values()))

    own_table = place.top / file_name(zoo.labels, zoo.source) if zoo.labels else None
    used = [*added, *filter(None, [own_table])]
    folders_of_used = {folder for path in used for folder in path.parents}
    for reason, files in without_parts_of(used, skipped).items():
        log.warn(reason, [_name_of(path, place) for path in files if path not in folders_of_used])
    return FolderIndex(zoo, [sources[name] for name in sorted(sources)], labels, log)


def _check_hparams(zoo: FolderZoo, sources: list[Source]) -> None:
    """Refuse a hyperparameter that no run has. One that only some lack makes those unusable."""
    logged = {name for source in sources if source.logged for name in source.logged.hparams}
    for key, rule in (zoo.architecture.from_hparams or {}).items():
        for name in hparams.named_in(rule):
            if name not in logged and not any(key in source.settings for source in sources):
                hint = (
                    unknown("hyperparameter", name, logged)
                    if logged
                    else "no run's hyperparameters were found."
                )
                raise InputError(f"zoo.architecture.{key}: {hint}")


@lru_cache(maxsize=16)
def checked_folder(folder: FolderIndex, inventory: Inventory) -> CheckedZoo:
    """Return a labelled folder's groups and splits, which follow once its checkpoints have been read."""
    assert folder.labels
    return check_and_split(
        inventory, folder.labels, folder.zoo.shares, folder.zoo.seed, folder.zoo.max_rejected
    )


def _name_of(path: Path, place: Place) -> str:
    return printable(path.relative_to(place.top))


def _match_rows(
    table: LabelTable, found: dict[str, Path], place: Place, zoo: FolderZoo, log: ReadingLog
) -> dict[int, Path | Source]:
    """Return the checkpoint that each row names, by its line: a path in the place, or a model on a hub."""
    family, by_spelling = get_family(zoo.network_family), {file_name(name): found[name] for name in found}
    source_by_line, unmatched = dict[int, Path | Source](), []
    for line, row in table.rows.items():
        name = file_name(row["file"], zoo.source) if "file" in row else None
        on_hub = hub_source(str(row.get("file")), family)
        source = on_hub or (name and (by_spelling.get(name) or _checkpoint_named(name, place, zoo)))
        if source:
            source_by_line[line] = source
        else:
            unmatched.append(name or f"line {line}")
    may_mean_hub = any("/" in name and family.can_download(name) for name in unmatched)
    on_hub_advice = f"; one on the Hub is written {HUB_PREFIX}organisation/model" if may_mean_hub else ""
    if not source_by_line:
        example = f"It has '{next(iter(found))}'" if found else f"It has no {checkpoint_noun(family)}"
        if unmatched:
            example += f", and the table '{unmatched[0]}'"
        raise InputError(f"{zoo.labels} names no checkpoint in {zoo.source}. {example}{on_hub_advice}.")
    log.warn(WITHOUT_A_FILE + on_hub_advice, unmatched)
    return source_by_line


def _checkpoint_named(name: str, place: Place, zoo: FolderZoo) -> Path | None:
    family = get_family(zoo.network_family)
    path = None if name.startswith(("/", "../")) else checkpoint_at(place.top / name, family)
    return path if path and path.is_relative_to(place.top) else None


def _read_rows(
    table: LabelTable, source_by_line: dict[int, Source], zoo: FolderZoo, log: ReadingLog
) -> tuple[ZooLabels, list[Source]]:
    """Return the labels, and the source of every row with the settings that the row gives it."""
    columns = {name: table_column(table, column_name(name), zoo.decimal, zoo.task) for name in zoo.targets}
    task, label_by_line = parse_labels(columns, zoo.task)
    if not label_by_line:
        raise InputError(f"{table.file}: no checkpoint has a value under {quoted(zoo.targets)}.")
    settings, extras = _own_settings(table, zoo), _extras_by_line(table, zoo.decimal)
    has_own = bool({"group", "split"} & set(table.columns))
    given = {
        line: table.rows[line].get("group") if has_own else source_by_line[line].group
        for line in label_by_line
    }
    groups = {
        line: str(source_by_line[line].name if group is None else group) for line, group in given.items()
    }
    spelling = one_spelling(groups.values())

    sources = {source.name: source.with_settings(settings[line]) for line, source in source_by_line.items()}
    rows: dict[str, LabelRow] = {}
    for line, label in label_by_line.items():
        source = source_by_line[line].with_settings(settings[line])
        _check_settings(source, table, line, zoo)
        with taken_as_ours(["split"]):
            has_split = "split" in table.columns
            split = split_named(table.rows[line].get("split", ""), table.at(line)) if has_split else ""
        row = LabelRow(
            source.name, spelling[groups[line]], split, label, extras[line], given[line] is not None
        )
        if source.name not in rows:
            rows[source.name], sources[source.name] = row, source
        elif (rows[source.name]._replace(extras=row.extras), sources[source.name]) == (row, source):
            log.warn("duplicate rows, taken once", [source.name])
        else:
            raise rows_differ(table, line, source.name)

    labels = ZooLabels(
        [rows[name] for name in sorted(rows)], task, str(table.file), are_logged=not zoo.labels
    )
    if not labels.has_splits:
        with taken_as_ours(["group"] if "group" in table.columns else []):
            check_fills_splits(labels, zoo.shares)
    return labels, list(sources.values())


def _own_settings(table: LabelTable, zoo: FolderZoo) -> dict[int, dict[str, Any]]:
    """Return the settings in which each row differs from the zoo's, each in its one spelling."""
    shared, by_cells, by_line = zoo.architecture.given(), dict[str, dict[str, Any]](), {}
    for line, cells in settings_by_line(table, zoo.network_family, zoo.decimal).items():
        if repr(cells) not in by_cells:
            by_cells[repr(cells)] = cells
            with suppress(InputError):  # it is refused later, and stops a run only if the row has a label
                given = changed_config(zoo.architecture, cells, "").given()
                by_cells[repr(cells)] = {
                    key: value for key, value in given.items() if value != shared.get(key)
                }
        by_line[line] = by_cells[repr(cells)]
    return by_line


def _check_settings(source: Source, table: LabelTable, line: int, zoo: FolderZoo) -> None:
    """Refuse a labelled row that names code, has a wrong setting, or lacks one that its file cannot say."""
    shared, row = zoo.architecture, table.rows[line]
    if shared.import_path and row.get("factory", shared.import_path) != shared.import_path:
        raise InputError(
            f"{table.at(line)}: a table cannot name code. Use one factory, and a column 'arguments'."
        )
    own = {key: value for key, value in source.settings.items() if key in row}
    with taken_as_ours(list(own)):
        missing = changed_config(shared, own, table.at(line)).missing()
    if missing and (shared.import_path or not may_state_settings(Path(str(source.location)))):
        column = ", or in a column of that name" if missing[0] in shared.columns else ""
        raise InputError(
            f"{row.get('file', source.name)} has no {' or '.join(missing)}, which weights do not say. "
            f"Give it as zoo.architecture.{missing[0]}{column}."
        )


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
