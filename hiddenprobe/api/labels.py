"""Labels and groups as a caller gives them: a list, an array, a tensor or a column of a data frame."""

import math
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence, Set
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from hiddenprobe.core.errors import InputError
from hiddenprobe.io.numbers import is_missing, is_number, number
from hiddenprobe.tasks.class_names import one_spelling
from hiddenprobe.tasks.labels import LabelColumn
from hiddenprobe.tasks.registry import parse_labels
from hiddenprobe.tasks.task import Task


def read_labels(labels: Any, names: Sequence[str]) -> tuple[Task, dict[int, float]]:
    """Return the task, and the labels by the networks' indices. A network without one is left out.

    Numbers give regression. Text and booleans give classes, even text that spells a number.
    """
    cells = {index: cell for index, cell in enumerate(_column(labels, "labels", names)) if cell is not None}
    for index, cell in cells.items():
        if isinstance(cell, complex | bytes) or (isinstance(cell, Iterable) and not isinstance(cell, str)):
            raise InputError(
                f"{names[index]} has the label {cell!r:.60}. A label is one number, text or boolean; "
                "for several targets, fit a predictor for each."
            )
    is_numeric = any(map(_is_real, cells.values()))
    column = LabelColumn("labels", cells, is_numeric, lambda: _numbers(cells, names), names.__getitem__)
    task, values = parse_labels(column)
    if not is_numeric and task.outputs == len(values) and all(is_number(cells[index]) for index in values):
        warnings.warn("each label is text, and so a class of its own. Give numbers as numbers.", stacklevel=3)
    return task, values


def _numbers(cells: Mapping[int, Any], names: Sequence[str]) -> dict[int, float]:
    values = {}
    for index, cell in cells.items():
        text = "" if _is_real(cell) else str(cell).strip()
        if _is_real(cell):
            values[index] = float(cell) if abs(cell) < sys.float_info.max else math.inf
        elif (value := number(text, ".")) is not None:
            values[index] = value
        elif text and not is_missing(text):
            raise InputError(f"{names[index]} has the label {cell!r:.60}, though others have numbers.")
    return values


def read_groups(groups: Any, names: Sequence[str]) -> list[str]:
    """Return each network's group. One that is in none makes a group of its own."""
    if groups is None:
        return [str(index) for index in range(len(names))]
    cells = _column(groups, "groups", names)
    texts = [f"\0{index}" if cell is None or cell == "" else str(cell) for index, cell in enumerate(cells)]
    spelling = one_spelling(texts)
    return [spelling[text] for text in texts]


def _column(column: Any, argument: str, names: Sequence[str]) -> list[Any]:
    """Return a plain Python value for each network, and None where there is none."""
    if isinstance(column, Tensor):
        column = column.tolist()
    elif hasattr(column, "to_pylist"):  # Arrow
        column = column.to_pylist()
    elif hasattr(column, "columns"):  # a data frame, over which a loop would go by column
        column = np.asarray(column, object).tolist()
    elif isinstance(column, np.ndarray):
        column = column.tolist()
    if not isinstance(column, Iterable) or isinstance(column, str | bytes | Mapping | Set):
        raise InputError(f"{argument} must be a list with one for each network, not {column!r:.60}.")
    cells = [_cell(value) for value in column]
    if len(cells) != len(names):
        raise InputError(f"there are {len(names):,} networks and {len(cells):,} {argument}.")
    return cells


def _cell(value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple) and len(value) == 1:
        return _cell(value[0])
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, Decimal) and not value.is_finite():
        return None
    return None if str(value) == "<NA>" else value


def _is_real(cell: Any) -> bool:
    return isinstance(cell, Real | Decimal) and not isinstance(cell, bool)
