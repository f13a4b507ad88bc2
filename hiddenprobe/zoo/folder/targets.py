"""The column to predict, as numbers or as classes."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from hiddenprobe.errors import InputError
from hiddenprobe.zoo.folder.numbers import is_missing, is_number, numbers
from hiddenprobe.zoo.folder.sheets import Sheet

MAX_CLASSES = 1000
MAX_LABEL = 1e100  # squared errors must fit in float64

# Each row's number or class index, and the classes' names.
Target = tuple[dict[int, float], tuple[str, ...] | None]


def read_target(sheet: Sheet, column: str, task: str | None, decimal: str | None) -> Target:
    """The labels by line. A line without a label is left out."""
    cells = {line: row[column] for line, row in sheet.rows.items() if column in row}
    for line, cell in cells.items():
        if isinstance(cell, list | dict):
            raise InputError(f"{sheet.at(line)}: the {column} holds several values, and one is predicted.")
    words = [line for line, cell in cells.items() if not is_number(cell) and not is_missing(cell)]
    if words and not task and any(map(is_number, cells.values())):
        raise InputError(
            f"{sheet.at(words[0])}: the {column} '{cells[words[0]]}' is not a number, though others are. "
            "Correct it, or set zoo.task to classification."
        )
    where = f"{sheet.file}: '{column}'"
    if words and task != "regression":
        return as_classes(cells, where)
    values = numbers(sheet, column, decimal)
    if task == "classification":
        return as_classes(values, where)
    for line, value in values.items():
        check_label_size(value, sheet.at(line))
    return values, None


def check_label_size(label: float, where: str) -> None:
    if abs(label) > MAX_LABEL:
        raise InputError(f"{where}: the label is beyond {MAX_LABEL:g}. Rescale it, or take its logarithm.")


def as_classes(cells: Mapping[int, Any], where: str) -> Target:
    """The cells as classes, in order of name, or of size if all are numbers. Missing ones are left out."""
    names = {row: _class_name(cell) for row, cell in cells.items()}
    missing = _missing_classes(set(names.values()))
    spelling = one_spelling(name for name in names.values() if name not in missing)
    classes = sorted(set(spelling.values()))
    if all(map(_is_float, classes)):
        classes.sort(key=float)
    for folded, count in Counter(_plain(name).casefold() for name in classes).items():
        if count > 1:
            first, second, *_ = (name for name in classes if _plain(name).casefold() == folded)
            raise InputError(f"{where}: the classes '{first}' and '{second}' differ only in letter case.")
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"{where} must hold 2 to {MAX_CLASSES:,} classes, not {len(classes):,}.")
    index = {name: float(place) for place, name in enumerate(classes)}
    return {row: index[spelling[name]] for row, name in names.items() if name in spelling}, tuple(classes)


def one_spelling(texts: Iterable[str]) -> dict[str, str]:
    """A spelling for each text, shared by those that look the same, such as two encodings of an accent.

    A text that is spelled one way throughout stays as it is.
    """
    alike = defaultdict(set)
    for text in texts:
        alike[_plain(text)].add(text)
    return {text: plain if len(same) > 1 else text for plain, same in alike.items() for text in same}


def doubtful_classes(classes: Iterable[str]) -> list[str]:
    """A sentence for each class whose name could also mean that there is no label."""
    return [
        f"'{name}' is taken as a class. If it means that there is no label, leave the label empty instead."
        for name in classes
        if is_missing(name)
    ]


def _missing_classes(names: set[str]) -> set[str]:
    missing = {name for name in names if is_missing(_plain(name)) or not _plain(name)}
    words = names - missing
    if words <= {"true", "false"} or all(map(_is_float, words)):
        return missing
    # Among words, these are kinds of attack, of norm or of test result.
    meaningful = {"none", "inf", "-"} if "+" in words else {"none", "inf"}
    return {name for name in missing if _plain(name).casefold() not in meaningful}


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").strip()


def _is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _class_name(cell: Any) -> str:
    text = repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
    return text.lower() if text.lower() in ("true", "false") else text
