"""`hiddenprobe.load_zoo` and `load_traces`: a run's tables as PyTorch datasets that stay on disk."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import Dataset

from hiddenprobe.api.stored_runs import StoredRun
from hiddenprobe.core import arrow
from hiddenprobe.core.devices import cpu_by_default
from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.core.storage import Location
from hiddenprobe.core.user_code import needs_trusted_code
from hiddenprobe.io.batches import batch_reader
from hiddenprobe.networks.families.module import module_tracing
from hiddenprobe.networks.registry import get_family, parse_architecture
from hiddenprobe.zoo import padded, traces
from hiddenprobe.zoo.table import HOLDOUT, LABELS, SPLITS, join_labels, to_array

Item = dict[str, Any]
PathName = str | os.PathLike[str]


class StoredDataset(Dataset[Item]):
    """Rows in order of `model_id`. It holds their labels and no open file, so any worker can be given it.

    Attributes:
        classes: The name of each class index, or None.
        targets: The name of each entry of a label, or None if there is one target.
    """

    def __init__(
        self, run: StoredRun, files: Sequence[Location], schema: pa.Schema, split: str | None
    ) -> None:
        if split is not None and split not in (*SPLITS, HOLDOUT):
            raise InputError(f"split: {unknown('split', split, (*SPLITS, HOLDOUT))}")
        self.files, self.schema = files, schema
        self.latest_group: tuple[object, pa.Table] = None, schema.empty_table()
        self.classes, self.targets = run.task.classes, run.task.target_names
        rows = pa.concat_tables(
            _located(group, file_index, group_index)
            for file_index, file in enumerate(files)
            for group_index, group in enumerate(arrow.read_groups(file, schema, LABELS.names))
        )
        labels = run.labels()
        if labels is not None:
            rows = join_labels(rows, labels)
        self.rows = (rows if split is None else rows.filter(pc.field("split") == split)).sort_by("model_id")

    def __len__(self) -> int:
        return self.rows.num_rows

    def stored_row(self, index: int) -> tuple[Item, pa.Table]:
        """Return what every item holds, and the row of the stored table."""
        row = self.rows.slice(range(len(self))[index], 1)
        label = to_array(row["label"])[0]
        item = {name: row[name][0].as_py() for name in ("model_id", "group", "split")}
        item["label"] = torch.tensor(label) if self.targets else int(label) if self.classes else float(label)
        file, group, position = (row[name][0].as_py() for name in ("file", "row_group", "position"))
        if self.latest_group[0] != (file, group):
            self.latest_group = (file, group), arrow.read_group(self.files[file], self.schema, group)
        return item, self.latest_group[1].slice(position, 1)


class ZooDataset(StoredDataset):
    """Items have `model_id`, `group`, `split`, `label` and `state_dict`."""

    factory: str | None = None
    source: Path | None = None

    @cpu_by_default()
    def __getitem__(self, index: int) -> Item:
        item, row = self.stored_row(index)
        if padded.has_references(row):
            row = self._with_trusted_factory(padded.found_under(row, self.source))
        network = batch_reader(row, padded.layouts(row), torch.device("cpu"))(np.zeros(1, int))
        (architecture,) = network.architectures
        return item | {
            "state_dict": get_family(architecture.family).state_dict(architecture, network.tensors(0))
        }

    def _with_trusted_factory(self, row: pa.Table) -> pa.Table:
        """Reading a large checkpoint of the family "module" runs a factory, which a table may not choose."""
        architecture = parse_architecture(row["architecture"][0].as_py())
        if not architecture.import_path:
            return row
        if not self.factory:
            raise InputError(
                f"{row['model_id'][0]}: {needs_trusted_code('factory', architecture.import_path)}"
            )
        trusted = architecture.model_copy(update={"factory": self.factory}).model_dump_json()
        return row.drop_columns("architecture").append_column("architecture", [[trusted]])


class TraceDataset(StoredDataset):
    """Items have `model_id`, `group`, `split`, `label`, and a `Trace`'s `output`, `hidden` and `layer`."""

    units: int  # of the zoo's largest network

    @cpu_by_default()
    def __getitem__(self, index: int) -> Item:
        item, row = self.stored_row(index)
        output, hidden = (
            torch.tensor(arrow.numbers(row, name)).view(row[f"{name}_shape"][0].as_py()).float()
            for name in ("output", "hidden")
        )
        layer, missing = torch.tensor(arrow.flat(row["layer"])[0]).long(), self.units - len(hidden)
        return item | {
            "output": output,
            "hidden": functional.pad(hidden, (0, 0, 0, 0, 0, missing)),
            "layer": functional.pad(layer, (0, missing), value=-1),
        }


def _located(group: pa.Table, file_index: int, group_index: int) -> pa.Table:
    for name, values in (
        ("file", file_index),
        ("row_group", group_index),
        ("position", np.arange(len(group))),
    ):
        group = group.append_column(name, pa.array(np.full(len(group), values, np.int32)))
    return group


def load_zoo(
    experiment: PathName,
    root: PathName = "runs",
    split: str | None = None,
    *,
    factory: Callable[..., nn.Module] | str | None = None,
) -> ZooDataset:
    """Open the networks of an experiment, as its last run left them.

    Args:
        experiment: Its name, or its YAML file.
        root: The root that it ran in.
        split: "train", "val", "test" or "holdout". The default is every network.
        factory: The zoo's factory, which is needed only for large checkpoints of the family "module".

    Raises:
        InputError: If the experiment has not run as far as `pad`.
    """
    run = StoredRun(experiment, root)
    dataset = ZooDataset(run, run.networks().files, padded.SCHEMA, split)
    dataset.source = run.source
    dataset.factory = None if factory is None else module_tracing.name_of(factory)
    return dataset


def load_traces(experiment: PathName, root: PathName = "runs", split: str | None = None) -> TraceDataset:
    """Open the cached traces of an experiment, as its last run left them.

    Args:
        experiment: Its name, or its YAML file.
        root: The root that it ran in.
        split: "train", "val", "test" or "holdout". The default is every network.

    Raises:
        InputError: If the experiment has not run as far as `trace`.
    """
    run = StoredRun(experiment, root)
    files = run.traces().files
    dataset = TraceDataset(run, files, traces.SCHEMA, split)
    shapes, labels = arrow.read(files, traces.SCHEMA, [*LABELS.names, "hidden_shape"]), run.labels()
    if labels is not None:
        shapes = join_labels(shapes, labels)
    dataset.units = max(shape[0] for shape in shapes["hidden_shape"].to_pylist())
    return dataset
