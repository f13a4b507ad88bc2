"""Look a task up by name, choose one for a column of labels, and store which it is."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from hiddenprobe.core.discovery import discover
from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.tasks.classification import Classification
from hiddenprobe.tasks.labels import LabelColumn
from hiddenprobe.tasks.multilabel import Multilabel
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.tasks.several import SeveralNumbers, SeveralTargets
from hiddenprobe.tasks.task import ClassType, Label, Task


@cache
def tasks() -> dict[str, type[Task]]:
    return discover("hiddenprobe.tasks", "TASK")


def task_class(name: str) -> type[Task]:
    if name not in tasks():
        raise InputError(unknown("task", name, tasks()))
    return tasks()[name]


def parse_labels(columns: Mapping[str, LabelColumn], name: str | None) -> tuple[Task, Mapping[int, Label]]:
    """Return the task and the labels by row, given each target's column. Numbers default to regression."""
    is_numeric = all(column.is_numeric for column in columns.values())
    if len(columns) > 1:
        return _of_several(name or (Regression.name if is_numeric else Multilabel.name)).parse_columns(
            columns
        )
    (column,) = columns.values()
    return task_class(name or (Regression.name if is_numeric else Classification.name)).parse_labels(column)


def _of_several(name: str) -> type[SeveralTargets]:
    named = SeveralNumbers if name == Regression.name else task_class(name)
    if not issubclass(named, SeveralTargets):
        raise InputError(f"the task '{name}' takes one target. For several, use regression or multilabel.")
    return named


def task_fields(task: Task) -> dict[str, Any]:
    """Return what a manifest or a predictor stores of the task."""
    fields = {"classes": task.classes, "task_name": task.name, "target_names": task.target_names}
    return fields | ({"class_type": task.class_type} if isinstance(task, Classification) else {})


def stored_task(
    classes: Sequence[str] | None,
    task_name: str | None = None,
    target_names: Sequence[str] | None = None,
    class_type: ClassType = "text",
) -> Task:
    """Return the task that `task_fields` stored. Without its name, `classes` tells which."""
    name = task_name or (Classification.name if classes else Regression.name)
    if target_names:
        return _of_several(name)(target_names=tuple(target_names))
    task = task_class(name)(tuple(classes) if classes else None)
    return replace(task, class_type=class_type) if isinstance(task, Classification) else task
