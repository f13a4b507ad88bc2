"""CSV in which users' text stays text."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from hiddenprobe.io.tables.numbers import is_number


def to_csv(rows: Iterable[Iterable[Any]], digits: int) -> bytes:
    """Encode the rows, with that many significant digits. None and NaN are empty cells."""

    def text_of(cell: Any) -> Any:
        if isinstance(cell, float):
            return f"{cell:.{digits}g}" if cell == cell else ""
        is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if is_formula and not is_number(cell) else cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(text_of, row) for row in rows)
    return text.getvalue().encode()
