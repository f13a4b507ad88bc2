"""A user's table of predictions for a zoo's networks, made by some other program."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from hiddenprobe.core.errors import InputError, unknown, warning_about
from hiddenprobe.io.tables.file_rows import OTHER_SHEETS, file_name
from hiddenprobe.io.tables.label_tables import LabelTable, column_name, read_label_table
from hiddenprobe.io.tables.numbers import is_missing, numbers
from hiddenprobe.tasks.class_names import class_index
from hiddenprobe.tasks.labels import table_column
from hiddenprobe.tasks.multilabel import Multilabel
from hiddenprobe.tasks.task import Scores, Task
from hiddenprobe.zoo.folder.settings import FolderZoo

NEED_PROBABILITIES = ("cross_entropy", "roc_auc")


def open_table(file: Path) -> tuple[LabelTable, str]:
    """Return the table and its column of names, which `predict` calls "file"."""
    try:
        return read_label_table(file, ["model_id"]), "model_id"
    except InputError as error:
        try:
            return read_label_table(file, ["file"]), "file"
        except InputError:
            raise error from None


@dataclass(frozen=True)
class PredictionTable:
    task: Task
    predictions: dict[str, np.ndarray]  # by `model_id`, in the form of `Task.decode`
    has_probabilities: bool  # if not, the predicted class is given the probability 1
    warnings: list[str]

    @classmethod
    def read(cls, file: Path, task: Task, model_ids: Collection[str], zoo: FolderZoo | None) -> Self:
        table, id_column = open_table(file)
        by_spelling = {file_name(model_id): model_id for model_id in model_ids}
        model_of, strangers = {}, []
        for line, row in table.rows.items():
            if model_id := _match(row.get(id_column, ""), by_spelling, zoo):
                model_of[line] = model_id
            else:
                strangers.append(row.get(id_column, f"line {line}"))
        table = replace(table, rows={line: table.rows[line] for line in model_of})
        probability_columns = [
            column_name(f"probability_{name}") for name in task.classes or task.target_names or ()
        ]
        has_probabilities = task.categorical and not set(probability_columns).isdisjoint(table.columns)
        if has_probabilities:
            by_line = _probabilities(table, probability_columns, task, zoo.decimal if zoo else None)
        else:
            by_line = _predictions(table, task, zoo.decimal if zoo else None)
        predictions: dict[str, np.ndarray] = {}
        for line, prediction in by_line.items():
            if not np.array_equal(predictions.setdefault(model_of[line], prediction), prediction):
                raise InputError(
                    f"{table.at(line)}: '{model_of[line]}' has two predictions. Give each seed a file."
                )
        left_out = {"rows that match no labelled network": strangers, OTHER_SHEETS: table.other_sheets}
        return cls(
            task,
            predictions,
            has_probabilities,
            [warning_about(*pair) for pair in left_out.items() if pair[1]],
        )

    def score(self, labels: np.ndarray, predictions: np.ndarray) -> Scores:
        scores = self.task.score(labels, predictions)
        if self.has_probabilities or not self.task.categorical:
            return scores
        return {name: value for name, value in scores.items() if not name.startswith(NEED_PROBABILITIES)}


def _match(cell: object, by_spelling: dict[str, str], zoo: FolderZoo | None) -> str | None:
    """Return the `model_id` that a cell names. A checkpoint's path may begin with the zoo's folder."""
    name = file_name(cell, zoo.source if zoo else None)
    within_source = f"/{name}".partition(f"/{Path(zoo.source).name}/")[2] if zoo else ""
    return by_spelling.get(name) or by_spelling.get(within_source)


def _checked(table: LabelTable, column: str) -> str:
    if column_name(column) not in table.columns:
        raise InputError(f"{table.file}: {unknown('column', column, table.columns)}")
    return column_name(column)


def _rows(columns: Sequence[dict[int, float]]) -> dict[int, np.ndarray]:
    """Return the numbers of each line that has one in every column."""
    return {
        line: np.array([column[line] for column in columns])
        for line in columns[0]
        if all(line in column for column in columns)
    }


def _predictions(table: LabelTable, task: Task, decimal: str | None) -> dict[int, np.ndarray]:
    if task.target_names:
        columns = [_checked(table, f"prediction_{name}") for name in task.target_names]
        if task.categorical:
            return _rows(
                [
                    dict(Multilabel.parse_target(table_column(table, name, decimal, task.name)))
                    for name in columns
                ]
            )
        return _rows([numbers(table, name, decimal) for name in columns])
    column = _checked(table, "prediction")
    if not task.classes:
        return {line: np.array(value) for line, value in numbers(table, column, decimal).items()}
    by_line = {}
    for line, row in table.rows.items():
        if (index := class_index(row.get(column), task.classes)) is not None:
            by_line[line] = np.eye(task.outputs)[index]
        elif column in row and not is_missing(row[column]):
            raise InputError(
                f"{table.at(line)}: {unknown('class', row[column], task.classes)} A probability goes in a "
                f"column such as 'probability_{task.classes[-1]}'."
            )
    return by_line


def _probabilities(
    table: LabelTable, columns: list[str], task: Task, decimal: str | None
) -> dict[int, np.ndarray]:
    given = [name for name in columns if name in table.columns]
    implies_other = task.classes and len(columns) == 2 and len(given) == 1
    by_line = _rows(
        [numbers(table, _checked(table, name), decimal) for name in (given if implies_other else columns)]
    )
    for line, row in by_line.items():
        if implies_other:
            by_line[line] = row = np.array([row[0] if name in given else 1 - row[0] for name in columns])
        if row.min() < 0 or row.max() > 1 or (task.classes and abs(row.sum() - 1) > 0.02):
            raise InputError(f"{table.at(line)}: these are not probabilities: {row.tolist()[:8]}.")
    return by_line
