"""A column of numbers, with a decimal point or comma, thousands marks and percent signs."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from hiddenprobe.core.errors import InputError
from hiddenprobe.io.tables.label_tables import LabelTable

MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "\u2013", "\u2014", "?", "inf", "-inf"}
# Both are keyed by the decimal mark.
_THOUSANDS = {".": "[, '\u00a0\u202f\u2019]", ",": "[. '\u00a0\u202f\u2019]"}
_NUMBER = {
    mark: re.compile(
        rf"([-+]?(?:(?:[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+|\d+)(?:\{mark}\d*)?|\{mark}\d+)(?:[eE][-+]?\d{{1,3}})?)\s*(%?)"
    )
    for mark, thousands in _THOUSANDS.items()
}


def number(cell: Any, mark: str) -> float | None:
    """Return the cell as a finite number with the decimal `mark`, or None if it is not one."""
    if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool):
        value = float(Decimal(cell))
    elif isinstance(cell, str) and (match := _NUMBER[mark].fullmatch(cell.replace("\u2212", "-"))):
        digits = Decimal(re.sub(_THOUSANDS[mark], "", match[1]).replace(",", "."))
        value = float(digits.scaleb(-2 if match[2] else 0))  # a percentage
    else:
        return None
    return value if math.isfinite(value) else None


def is_number(cell: Any) -> bool:
    return any(number(cell, mark) is not None for mark in _NUMBER)


def is_missing(cell: Any) -> bool:
    """Return whether the cell is one of the usual spellings of "no value"."""
    return str(cell).casefold() in MISSING


def is_infinite(cell: Any) -> bool:
    return str(cell).casefold().lstrip("+-") in ("inf", "infinity")


def numbers(table: LabelTable, column: str, decimal: str | None) -> dict[int, float]:
    """Return a column's numbers by line, without missing ones. The whole column has one decimal mark.

    With no `decimal`, the mark is the one that reads every cell. A cell that both read differently is
    refused, unless it has the mark that goes with the table's delimiter.
    """
    cells = {
        line: row[column] for line, row in table.rows.items() if column in row and not is_missing(row[column])
    }
    readings = {
        mark: {line: number(cell, mark) for line, cell in cells.items()} for mark in decimal or _NUMBER
    }
    complete = {mark: reading for mark, reading in readings.items() if None not in reading.values()}
    if not complete:
        best = min(readings.values(), key=lambda reading: list(reading.values()).count(None))
        line = next(line for line, value in best.items() if value is None)
        cause = "has another decimal mark than the rest" if is_number(cells[line]) else "is not a number"
        raise InputError(f"{table.at(line)}: the {column} '{cells[line]}' {cause}.")
    mark = next(iter(complete))
    ambiguous = [line for line in cells if len({reading[line] for reading in complete.values()}) > 1]
    if ambiguous:
        # Files with semicolons have them because the comma is their decimal mark.
        mark, cell = "," if table.delimiter == ";" else ".", cells[ambiguous[0]]
        if any(mark not in cells[line] for line in ambiguous):
            raise InputError(
                f"{table.at(ambiguous[0])}: the {column} '{cell}' may be {complete['.'][ambiguous[0]]:g} or "
                f"{complete[','][ambiguous[0]]:g}. Set zoo.decimal to '.' or ','."
            )
    values = {line: value for line, value in complete[mark].items() if value is not None}
    _check_percentages(table, column, cells, values)
    return values


def _check_percentages(
    table: LabelTable, column: str, cells: Mapping[int, Any], values: Mapping[int, float]
) -> None:
    """Refuse a bare 95 among percentages, which would be a hundred times too large."""
    if any("%" in str(cell) for cell in cells.values()):
        for line, cell in cells.items():
            if "%" not in str(cell) and abs(values[line]) > 1:
                raise InputError(
                    f"{table.at(line)}: the {column} '{cell}' lacks the percent sign that others have."
                )
