"""The scores that a user already knows: by index or file, in a table, or in the runs' logs."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path, PurePosixPath
from typing import Any

from hiddenprobe.core.errors import InputError, listed, unknown
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source
from hiddenprobe.io.tables.file_rows import OTHER_SHEETS, file_name, rows_differ
from hiddenprobe.io.tables.label_tables import column_name, read_label_table
from hiddenprobe.io.tables.numbers import is_infinite, numbers

LOSSES = re.compile(r"^(?!neg).*(?<![a-z])(loss|error|r?mse|mae|nll|perplexity)(?![a-z])", re.IGNORECASE)


def scores_by_row(scores: Any, names: Sequence[str]) -> dict[int, float]:
    """Take a score or None for each network, or a mapping from indices or files to those."""
    if hasattr(scores, "items"):
        finder = _RowFinder(names)
        pairs = [(finder.row_of(key), score) for key, score in scores.items()]
    elif isinstance(scores, Iterable) and not isinstance(scores, str | bytes):
        pairs = list(enumerate(scores.to_pylist() if hasattr(scores, "to_pylist") else scores))
        if len(pairs) != len(names):
            raise InputError(
                f"scores: there are {len(pairs):,}, but {len(names):,} networks. An unknown one is None."
            )
    else:
        raise InputError(f"scores: expected a list, or a dict by index or file, not {scores!r:.60}.")
    by_row: dict[int, float | None] = {}
    for row, score in pairs:
        if by_row.setdefault(row, value := _number(score, names[row])) != value:
            raise InputError(f"scores: {names[row]} has two different ones.")
    return {row: score for row, score in by_row.items() if score is not None}


def _number(score: Any, name: str) -> float | None:
    try:
        value = math.nan if score is None else float(score)
    except (TypeError, ValueError, RuntimeError):
        value = math.inf
    if math.isinf(value):
        raise InputError(f"scores: that of {name} must be a finite number or None, not {score!r:.60}.")
    return None if math.isnan(value) else value


class _RowFinder:
    """A file may be named from any folder above it, if no other has that name too."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.by_ending = names, defaultdict[tuple[str, ...], list[int]](list)
        self.by_name = {PurePosixPath(file_name(name)).parts: row for row, name in enumerate(names)}
        for parts, row in self.by_name.items():
            for start in range(1, len(parts)):
                self.by_ending[parts[start:]].append(row)

    def rows_of(self, file: object) -> list[int]:
        parts = PurePosixPath(file_name(file)).parts
        if parts in self.by_name or parts in self.by_ending:
            return [self.by_name[parts]] if parts in self.by_name else self.by_ending[parts]
        return [self.by_name[parts[start:]] for start in range(len(parts)) if parts[start:] in self.by_name][
            :1
        ]

    def row_of(self, key: Any) -> int:
        key = key.item() if hasattr(key, "item") else key
        if isinstance(key, Integral):
            if not 0 <= int(key) < len(self.names):
                raise InputError(
                    f"scores: there is no network {key}. Their indices are 0 to {len(self.names) - 1}."
                )
            return int(key)
        rows = self.rows_of(key)
        if not rows:
            raise InputError(f"scores: no network is called {str(key)!r:.200}. One is '{self.names[0]}'.")
        if len(rows) > 1:
            raise InputError(
                f"scores: {str(key)!r:.200} may be {listed([self.names[row] for row in rows], 3)}."
            )
        return rows[0]


def known_scores(
    file: Path | str | None,
    target: str | None,
    sources: Sequence[Source],
    lower_is_better: bool,
    log: ReadingLog,
) -> dict[str, float]:
    """Return a table's scores by file, or else those that the runs logged, or else none."""
    if target:
        check_direction(target, lower_is_better)
    if file:
        return _table_scores(file, target, lower_is_better, log)
    return _logged_scores(sources, target) if target else {}


def check_direction(metric: str, lower_is_better: bool) -> None:
    """Refuse to put the highest loss first."""
    if LOSSES.search(metric) and not lower_is_better:
        raise InputError(
            f"'{metric}' is named like a loss, so say that lower is better: --lower-is-better, or "
            "rank.lower_is_better in an experiment. If higher is, give the scores under another name."
        )


def _table_scores(
    file: Path | str, target: str | None, lower_is_better: bool, log: ReadingLog
) -> dict[str, float]:
    """Return the column `target` by file. Without one, the table must have a single column beside `file`."""
    table = read_label_table(file, ["file", *filter(None, [target])])
    columns = [column_name(target)] if target else [name for name in table.columns if name != "file"]
    if len(columns) != 1:
        raise InputError(
            f"{file} has the columns {listed(table.columns)}. Name that of the scores as the target."
        )
    check_direction(columns[0], lower_is_better)
    for line, row in table.rows.items():
        # `numbers` takes it for a missing one, and the network would be given an ordinary estimate.
        if is_infinite(cell := row.get(columns[0])):
            raise InputError(f"{table.at(line)}: the {columns[0]} '{cell}' must be a finite number or empty.")
    scores: dict[str, float] = {}
    for line, score in numbers(table, columns[0], None).items():
        name = file_name(table.rows[line].get("file", f"line {line}"))
        if scores.setdefault(name, score) != score:
            raise rows_differ(table, line, name)
    if not scores:
        raise InputError(f"{file} has no score under '{columns[0]}'.")
    log.warn(OTHER_SHEETS, table.other_sheets)
    return scores


def _logged_scores(sources: Sequence[Source], target: str) -> dict[str, float]:
    logs = {source.name: source.logged.metrics for source in sources if source.logged}
    if not (scores := {name: metrics[target] for name, metrics in logs.items() if target in metrics}):
        known = sorted({name for metrics in logs.values() for name in metrics})
        hint = unknown("metric", target, known) if known else "no metric is logged. Give a table of scores."
        raise InputError(f"target: {hint}")
    return scores


def matched_scores(scores: Mapping[str, float], names: Sequence[str], log: ReadingLog) -> dict[int, float]:
    """Return by row the scores that name one of the networks. The log is told of the others."""
    finder = _RowFinder(names)
    found = {file: score for file, score in scores.items() if finder.rows_of(file)}
    if scores and not found:
        raise InputError(
            f"scores: none names a network. One is for '{next(iter(scores))}', and one is '{names[0]}'."
        )
    log.warn("scores without a network", [file for file in scores if file not in found])
    return scores_by_row(found, names)
