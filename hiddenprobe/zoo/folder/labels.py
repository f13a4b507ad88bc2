"""A folder zoo's labels, groups and splits. They join its stored networks when a fit starts."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hiddenprobe.core.errors import remark
from hiddenprobe.tasks.registry import task_fields
from hiddenprobe.zoo.folder.index import FolderIndex
from hiddenprobe.zoo.holdout import Holdout
from hiddenprobe.zoo.table import check_splits, to_column


@dataclass(frozen=True, eq=False)
class FolderLabels:
    """The label table as it is now, which may differ from the labels in the zoo's stored tables."""

    folder: FolderIndex
    holdout: Holdout | None = None

    def identity(self) -> object:
        """Return all that a fit reads of the label table, for its key. Other columns are left out."""
        column = self.holdout.column if self.holdout else ""
        rows = [
            (entry.name, entry.group, entry.split, entry.label, entry.extras.get(column))
            for entry in self.folder.entries
        ]
        return rows, task_fields(self.folder.task)

    def remarks(self) -> list[str]:
        return [remark(reason, names) for reason, names in self.folder.remarks.items()]

    def join(self, networks: pa.Table) -> pa.Table:
        """Return those `networks` that have a label, with the columns of LABELS and `architecture`.

        Args:
            networks: The `model_id` and `architecture` of every stored network.
        """
        architectures = dict(
            zip(networks["model_id"].to_pylist(), networks["architecture"].to_pylist(), strict=True)
        )
        entries = [entry for entry in self.folder.entries if entry.name in architectures]
        columns = {
            "model_id": [entry.name for entry in entries],
            "group": [entry.group for entry in entries],
            "split": [entry.split for entry in entries],
            "label": to_column(np.array([entry.label for entry in entries], float)),
            "architecture": [architectures[entry.name] for entry in entries],
        }
        rows = pa.table(columns)
        check_splits(rows)
        if not self.holdout:
            return rows
        column = self.holdout.source_column([*rows.column_names, *self.folder.extra_types()])
        if column not in rows.column_names:
            cells = [entry.extras.get(column) for entry in entries]
            rows = rows.append_column(column, pa.array(cells, self.folder.extra_types()[column]))
        return self.holdout.apply(rows)
