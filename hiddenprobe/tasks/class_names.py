"""The names of classes, however a table spells them."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from hiddenprobe.core.errors import InputError
from hiddenprobe.io.tables.numbers import is_missing

MAX_CLASSES = 1000


def as_classes(cells: Mapping[int, Any], where: str) -> tuple[dict[int, float], tuple[str, ...]]:
    """Return each row's class index, and the classes, sorted by name (numbers by value).

    A row whose label is missing is left out. `where` names the column in an error.
    """
    names = {row: _class_name(cell) for row, cell in cells.items()}
    missing = _missing_classes(set(names.values()))
    spelling = one_spelling(name for name in names.values() if name not in missing)
    classes = sorted(set(spelling.values()))
    if all(map(_is_float, classes)):
        classes.sort(key=float)
    for folded, count in Counter(_normalise(name).casefold() for name in classes).items():
        if count > 1:
            first, second, *_ = (name for name in classes if _normalise(name).casefold() == folded)
            raise InputError(f"{where}: the classes '{first}' and '{second}' differ only in letter case.")
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise InputError(f"{where} must hold 2 to {MAX_CLASSES:,} classes, not {len(classes):,}.")
    index = {name: float(number) for number, name in enumerate(classes)}
    return {row: index[spelling[name]] for row, name in names.items() if name in spelling}, tuple(classes)


def class_index(cell: Any, classes: Sequence[str]) -> int | None:
    """Return the index of the class that a cell of some other table names, if it names one."""

    def spelling(name: str) -> object:
        return float(name) if _is_float(name) else _normalise(name).casefold()

    spellings = list(map(spelling, classes))
    name = spelling(_class_name(cell))
    return spellings.index(name) if cell is not None and name in spellings else None


def one_spelling(texts: Iterable[str]) -> dict[str, str]:
    """Map texts that look the same, such as two encodings of an accent, to one spelling.

    A text that is spelled one way throughout stays as it is.
    """
    variants = defaultdict(set)
    for text in texts:
        variants[_normalise(text)].add(text)
    return {
        text: normalised if len(spellings) > 1 else text
        for normalised, spellings in variants.items()
        for text in spellings
    }


def doubtful_classes(classes: Iterable[str]) -> list[str]:
    """Return a warning for each class whose name could also mean that there is no label."""
    return [
        f"'{name}' is taken as a class. If it means that there is no label, leave the label empty instead."
        for name in classes
        if is_missing(name)
    ]


def _missing_classes(names: set[str]) -> set[str]:
    """Return the names that mean "no label" in a column with these `names`."""
    missing = {name for name in names if is_missing(_normalise(name)) or not _normalise(name)}
    words = names - missing
    if words <= {"true", "false"} or all(map(_is_float, words)):
        return missing
    # Among words, these are kinds of attack, of norm or of test result.
    meaningful = {"none", "inf", "-"} if "+" in words else {"none", "inf"}
    return {name for name in missing if _normalise(name).casefold() not in meaningful}


def _normalise(text: str) -> str:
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
