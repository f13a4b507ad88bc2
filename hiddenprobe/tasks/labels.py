"""Labels before a task has parsed them: a table's column, or the list given to `fit`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hiddenprobe.core.errors import InputError
from hiddenprobe.io.label_tables import LabelTable
from hiddenprobe.io.numbers import is_missing, is_number, numbers


@dataclass(frozen=True)
class LabelColumn:
    name: str  # in a message about the whole column
    cells: Mapping[int, Any]  # by row, as they were given; empty cells are left out
    is_numeric: bool
    # Reads the cells as numbers, leaving out those such as "NA". It raises InputError for any other text.
    numbers: Callable[[], dict[int, float]]
    at: Callable[[int], str]  # names a row in a message


def table_column(table: LabelTable, column: str, decimal: str | None, has_task: bool) -> LabelColumn:
    """A table's `column`. Words among numbers are refused, unless the user has named the task."""
    cells = {line: row[column] for line, row in table.rows.items() if column in row}
    for line, cell in cells.items():
        if isinstance(cell, list | dict):
            raise InputError(f"{table.at(line)}: the {column} holds several values, and one is predicted.")
    words = [line for line, cell in cells.items() if not is_number(cell) and not is_missing(cell)]
    if words and not has_task and any(map(is_number, cells.values())):
        raise InputError(
            f"{table.at(words[0])}: the {column} '{cells[words[0]]}' is not a number, though others are. "
            "Correct it, or set zoo.task to classification."
        )
    return LabelColumn(
        f"{table.file}: '{column}'", cells, not words, lambda: numbers(table, column, decimal), table.at
    )
