"""Labels before a task has parsed them: a table's column, or the list given to `fit`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from hiddenprobe.core.errors import InputError
from hiddenprobe.io.tables.label_tables import LabelTable
from hiddenprobe.io.tables.numbers import is_missing, is_number, numbers


@dataclass(frozen=True)
class LabelColumn:
    """Labels as the user gave them, with the means to read them and to name a row in an error."""

    name: str  # in a message about the whole column
    cells: Mapping[int, Any]  # by row, as they were given; empty cells are left out
    is_numeric: bool
    # Reads the cells as numbers, leaving out those such as "NA". It raises InputError for any other text.
    numbers: Callable[[], dict[int, float]]
    at: Callable[[int], str]  # names a row in a message
    may_be_boolean: bool = True  # whether "true" and "false" are, as in a table, which has only text


def table_column(table: LabelTable, column: str, decimal: str | None, task: str | None) -> LabelColumn:
    """Return a table's `column`. Words among numbers are refused, unless the task is named."""
    cells = {line: row[column] for line, row in table.rows.items() if column in row}
    for line, cell in cells.items():
        if isinstance(cell, dict) or (isinstance(cell, list) and task != "multilabel"):
            raise InputError(
                f"{table.at(line)}: the {column} holds several values. Give each a column and list those "
                "under zoo.target, or for a list of classes set zoo.task to multilabel."
            )
    text_lines = [line for line, cell in cells.items() if not is_number(cell) and not is_missing(cell)]
    if text_lines and not task and any(map(is_number, cells.values())):
        line = text_lines[0]
        raise InputError(
            f"{table.at(line)}: the {column} '{cells[line]}' is not a number, though others are. "
            "Correct it, or set zoo.task to classification."
        )
    return LabelColumn(
        f"{table.file}: '{column}'", cells, not text_lines, lambda: numbers(table, column, decimal), table.at
    )
