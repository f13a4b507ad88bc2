"""A column of numbers, with a decimal point or comma, thousands marks and percent signs."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from hiddenprobe.core.errors import InputError
from hiddenprobe.io.label_tables import LabelTable

MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "\u2013", "\u2014", "?", "inf", "-inf"}
_THOUSANDS = {".": "[, '\u00a0\u202f\u2019]", ",": "[. '\u00a0\u202f\u2019]"}
_NUMBER = {
    mark: re.compile(
        rf"([-+]?(?:(?:[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+|\d+)(?:\{mark}\d*)?|\{mark}\d+)(?:[eE][-+]?\d{{1,3}})?)\s*(%?)",
    )
    for mark, thousands in _THOUSANDS.items()
}


def number(cell: Any, mark: str) -> float | None:
    """None unless the cell is a finite number when `mark` is the decimal mark."""
    if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool):
        value = float(Decimal(cell))
    elif isinstance(cell, str) and (found := _NUMBER[mark].fullmatch(cell.replace("\u2212", "-"))):
        value = float(
            Decimal(re.sub(_THOUSANDS[mark], "", found[1]).replace(",", ".")).scaleb(-2 * bool(found[2]))
        )
    else:
        return None
    return value if math.isfinite(value) else None


def is_number(cell: Any) -> bool:
    return any(number(cell, mark) is not None for mark in _NUMBER)


def is_missing(cell: Any) -> bool:
    return str(cell).casefold() in MISSING


def numbers(sheet: LabelTable, column: str, decimal: str | None) -> dict[int, float]:
    """By line, without those that hold none. A whole column follows one convention."""
    cells = {
        line: row[column] for line, row in sheet.rows.items() if column in row and not is_missing(row[column])
    }
    readings = {
        mark: {line: number(cell, mark) for line, cell in cells.items()} for mark in decimal or _NUMBER
    }
    whole = {mark: own for mark, own in readings.items() if None not in own.values()}
    if not whole:
        best = min(readings.values(), key=lambda own: list(own.values()).count(None))
        line = next(line for line, value in best.items() if value is None)
        cause = "has another decimal mark than the rest" if is_number(cells[line]) else "is not a number"
        raise InputError(f"{sheet.at(line)}: the {column} '{cells[line]}' {cause}.")
    mark = next(iter(whole))
    if len(whole) > 1 and (open_lines := [line for line in cells if whole["."][line] != whole[","][line]]):
        # Files with semicolons have them because the comma is their decimal mark.
        mark, cell = "," if sheet.delimiter == ";" else ".", cells[open_lines[0]]
        if any(mark not in cells[line] for line in open_lines):
            raise InputError(
                f"{sheet.at(open_lines[0])}: the {column} '{cell}' may be {whole['.'][open_lines[0]]:g} or "
                f"{whole[','][open_lines[0]]:g}. Set zoo.decimal to '.' or ','."
            )
    values = {line: value for line, value in whole[mark].items() if value is not None}
    _check_percentages(sheet, column, cells, values)
    return values


def _check_percentages(
    sheet: LabelTable, column: str, cells: Mapping[int, Any], values: Mapping[int, float]
) -> None:
    if any("%" in str(cell) for cell in cells.values()):
        for line, cell in cells.items():
            if "%" not in str(cell) and abs(values[line]) > 1:
                raise InputError(
                    f"{sheet.at(line)}: the {column} '{cell}' lacks the percent sign that others have."
                )
