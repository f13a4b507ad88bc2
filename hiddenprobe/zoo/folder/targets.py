"""The column to predict, as numbers or as classes."""

from collections import Counter
from typing import Any

from hiddenprobe.errors import InputError
from hiddenprobe.zoo.folder.numbers import is_missing, is_number, numbers
from hiddenprobe.zoo.folder.sheets import Sheet

MAX_CLASSES = 1000


def read_target(
    sheet: Sheet, column: str, task: str | None, decimal: str | None
) -> tuple[dict[int, float], tuple[str, ...] | None]:
    """Each line's number or class index, and the classes' names. A line without a label is left out."""
    cells = {line: row[column] for line, row in sheet.rows.items() if column in row}
    # Among words, "none" may well be a class.
    words = [line for line, cell in cells.items() if not is_number(cell) and not is_missing(cell)]
    if words and not task and any(map(is_number, cells.values())):
        raise InputError(
            f"{sheet.at(words[0])}: the {column} '{cells[words[0]]}' is not a number, though others are. "
            "Correct it, or set zoo.task to classification."
        )
    if task == "regression" or (not task and not words):
        return numbers(sheet, column, decimal), None

    if words:
        named = {
            line: _name(cell) for line, cell in cells.items() if str(cell).casefold() not in ("#n/a", "nan")
        }
        classes = sorted(set(named.values()))
    else:
        values = numbers(sheet, column, decimal)
        named = {line: _name(value) for line, value in values.items()}
        classes = [_name(value) for value in sorted(set(values.values()))]
    for folded, count in Counter(map(str.casefold, classes)).items():
        if count > 1:
            first, second, *_ = (name for name in classes if name.casefold() == folded)
            raise InputError(
                f"{sheet.file}: the classes '{first}' and '{second}' differ only in letter case."
            )
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{sheet.file}: '{column}' must hold 2 to {MAX_CLASSES:,} classes, not {len(classes):,}."
        )
    index = {name: float(place) for place, name in enumerate(classes)}
    return {line: index[name] for line, name in named.items()}, tuple(classes)


def _name(cell: Any) -> str:
    text = repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
    return text.lower() if text.lower() in ("true", "false") else text
