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
from hiddenprobe.io.tables.label_tables import column_name
from hiddenprobe.io.tables.numbers import is_missing, is_number, number
from hiddenprobe.tasks.class_names import one_spelling
from hiddenprobe.tasks.labels import LabelColumn
from hiddenprobe.tasks.multilabel import Multilabel
from hiddenprobe.tasks.registry import parse_labels, task_class
from hiddenprobe.tasks.task import Label, Task
from hiddenprobe.zoo.inventory import Inventory
from hiddenprobe.zoo.labels import LabelRow, ZooLabels
from hiddenprobe.zoo.splits import split_named


def read_labels(labels: Any, names: Sequence[str], task_name: Any) -> tuple[Task, Mapping[int, Label]]:
    """Return the task, and the labels by the networks' indices. A network without any is left out.

    With no `task_name`, numbers give regression, and text and booleans classes, even text such as "1".
    """
    if task_name is not None:
        task_class(task_name if isinstance(task_name, str) else repr(task_name))
    cells = {index: cell for index, cell in enumerate(_column(labels, "labels", names)) if cell is not None}
    if task_name == Multilabel.name and _lists_classes(labels, cells):
        sets = {index: cell for index, cell in cells.items() if not isinstance(cell, str) or cell.strip()}
        return Multilabel.parse_labels(LabelColumn("labels", sets, False, dict, names.__getitem__))
    columns = {
        target: _label_column(target, column, names)
        for target, column in _by_target(labels, cells, names).items()
    }
    task, values = parse_labels(columns, task_name)
    is_text = not any(column.is_numeric for column in columns.values())
    if (
        is_text
        and not task_name
        and task.outputs == len(values)
        and all(is_number(cells[row]) for row in values)
    ):
        warnings.warn("each label is text, and so a class of its own. Give numbers as numbers.", stacklevel=5)
    return task, values


def target_name(labels: Any) -> str | None:
    """Return the name of the labels' column, if they are one column and it has any."""
    columns = list(
        getattr(labels, "column_names", getattr(labels, "columns", [getattr(labels, "name", None)]))
    )
    return column_name(columns[0]) or None if len(columns) == 1 and isinstance(columns[0], str) else None


def _lists_classes(labels: Any, cells: Mapping[int, Any]) -> bool:
    """Return whether multilabel `cells` name each network's classes, instead of answering for every class."""
    if hasattr(labels, "columns") and len(labels.columns) > 1:
        return False
    rows = [cell for cell in cells.values() if isinstance(cell, list | tuple)]
    if len(rows) < len(cells) or len(set(map(len, rows))) > 1:
        return True
    is_array = isinstance(labels, np.ndarray | Tensor)
    return not is_array and not all(_cell(value) in (0, 1, None) for row in rows for value in row)


def _by_target(labels: Any, cells: Mapping[int, Any], names: Sequence[str]) -> dict[str, dict[int, Any]]:
    """Return each target's cells. Targets are named as a data frame's columns are, or else numbered."""
    width = next((len(cell) for cell in cells.values() if isinstance(cell, list | tuple)), 0)
    if not width:
        return {"labels": dict(cells)}
    for index, cell in cells.items():
        if not isinstance(cell, list | tuple) or len(cell) != width:
            raise InputError(
                f"{names[index]} has the label {cell!r:.60}, where others have {width} values. Mark a "
                "missing one with None. For lists of classes, give task='multilabel'."
            )
    targets = list(map(str, getattr(labels, "column_names", getattr(labels, "columns", range(width)))))
    if len(set(targets)) != width:
        raise InputError("labels: each column needs a name of its own, and one value for each network.")
    return {
        target: {
            index: value for index, cell in cells.items() if (value := _cell(cell[position])) is not None
        }
        for position, target in enumerate(targets)
    }


def _label_column(name: str, cells: Mapping[int, Any], names: Sequence[str]) -> LabelColumn:
    for index, cell in cells.items():
        if isinstance(cell, complex | bytes) or (isinstance(cell, Iterable) and not isinstance(cell, str)):
            raise InputError(
                f"{names[index]} has the label {cell!r:.60}. A label is one number, text or boolean, or a "
                "list with one for each target. For sets of classes, give task='multilabel'."
            )
    is_numeric = any(map(_is_real, cells.values())) or not cells
    has_booleans = any(isinstance(cell, bool) for cell in cells.values())
    return LabelColumn(
        name, cells, is_numeric, lambda: _numbers(cells, names), names.__getitem__, has_booleans
    )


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


def zoo_labels(
    inventory: Inventory, names: Sequence[str], labels: Any, task_name: Any, groups: Any, split: Any
) -> ZooLabels:
    """Return a row for each network that has a label. The arguments have an entry for each of `names`."""
    task, label_of = read_labels(labels, names, task_name)
    own_groups = _groups_of_one(inventory, names, label_of)
    group_cells = [None] * len(names) if groups is None else _column(groups, "groups", names)
    group_of = {
        index: own_groups[index] if group_cells[index] in (None, "") else str(group_cells[index])
        for index in label_of
    }
    spelling = one_spelling(group_of.values())
    split_cells = None if split is None else _column(split, "split", names)
    rows = []
    for index, label in label_of.items():
        where = f"split, for {names[index]}"
        own_split = split_named(str(split_cells[index]).strip(), where) if split_cells else ""
        has_group = group_of[index] != own_groups[index]
        rows.append(LabelRow(names[index], spelling[group_of[index]], own_split, label, {}, has_group))
    return ZooLabels(rows, task, "labels" if split is None else "labels and split")


def _groups_of_one(
    inventory: Inventory, names: Sequence[str], label_of: Mapping[int, Label]
) -> dict[int, str]:
    """Return a group for each network alone. They are numbered by content, so that order decides no split."""
    digests = {facts.name: facts.digest for facts in inventory.networks}
    ordered = sorted(label_of, key=lambda index: (digests.get(names[index], ""), repr(label_of[index])))
    return {index: f"\0{number}" for number, index in enumerate(ordered)}


def _column(column: Any, argument: str, names: Sequence[str]) -> list[Any]:
    """Return a plain Python value for each network, and None where there is none."""
    if isinstance(column, Tensor):
        column = column.tolist()
    elif hasattr(column, "to_pylist"):  # Arrow
        column = [list(row.values()) if isinstance(row, dict) else row for row in column.to_pylist()]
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
