"""Look a task up by name, choose one for a column of labels, and store which it is."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from hiddenprobe.core.discovery import discover
from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.tasks.classification import Classification
from hiddenprobe.tasks.labels import LabelColumn
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.tasks.task import Task


@cache
def tasks() -> dict[str, type[Task]]:
    return discover("hiddenprobe.tasks", "TASK")


def task_class(name: str) -> type[Task]:
    if name not in tasks():
        raise InputError(unknown("task", name, tasks()))
    return tasks()[name]


def parse_labels(column: LabelColumn, name: str | None = None) -> tuple[Task, dict[int, float]]:
    """Return the task and the labels by row. With no `name`, only numbers give regression."""
    if name is None:
        name = Regression.name if column.is_numeric else Classification.name
    return task_class(name).parse_labels(column)


def task_fields(task: Task) -> dict[str, Any]:
    """Return what a manifest or predictor stores of the task. Its name is left out if implied."""
    if stored_task(task.classes) == task:
        return {"classes": task.classes}
    return {"classes": task.classes, "task_name": task.name}


def stored_task(classes: Sequence[str] | None, task_name: str | None = None) -> Task:
    """Return the task that `task_fields` stored."""
    name = task_name or (Classification.name if classes else Regression.name)
    return task_class(name)(tuple(classes) if classes else None)
