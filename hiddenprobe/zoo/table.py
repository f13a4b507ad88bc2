"""The zoo table: a row per network, with its unpadded weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.io.formats.zoo_table import IDENTITY, REFERENCE, SCHEMA
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.references import Reference

SPLITS = ("train", "val", "test")
HOLDOUT = "holdout"  # a further split, which `pad` takes out of the others
TRAIN_AND_VAL = "train+val"  # the two as one, for a fit that cross-validates

IDENTITY_COLUMNS = [name for name, _ in IDENTITY]
# In this table alone, `label` is a list if there are several targets.
LABELS = arrow.versioned("labels", 1, IDENTITY[:4])


class SplitSizes(NamedTuple):
    """How much a fit has to learn from and to validate on, by which a method may choose how it does so."""

    train: int
    val: int
    train_groups: int
    val_groups: int
    is_drawn: bool  # by us, so that the two may be pooled. A user's or a publisher's split is kept.

    @classmethod
    def of(cls, labels: pa.Table, is_drawn: bool) -> "SplitSizes":
        train, val = (rows_in_split(labels, split)["group"] for split in ("train", "val"))
        return cls(len(train), len(val), len(train.unique()), len(val.unique()), is_drawn)


@dataclass(frozen=True)
class ZooRecord:
    """One network. `label` is a number, or a class's index; `extras` are the source's other columns."""

    model_id: str
    group: str
    split: str
    label: float
    architecture: Architecture
    weights: np.ndarray
    extras: Mapping[str, object] = field(default_factory=dict)
    reference: Reference | None = None


def zoo_table(records: Sequence[ZooRecord], extras: Mapping[str, pa.DataType]) -> pa.Table:
    """Build a zoo table. Declaring the types of `extras` keeps all shards on one schema."""
    columns = {name: [getattr(record, name) for record in records] for name in IDENTITY_COLUMNS}
    for name in ("group", "split"):  # which a folder's networks do not have
        columns[name] = [cell or None for cell in columns[name]]
    columns["architecture"] = [record.architecture.model_dump_json() for record in records]
    columns["weights"] = arrow.lists([record.weights for record in records], pa.float32())
    columns[REFERENCE.name] = [record.reference and record.reference.model_dump_json() for record in records]
    columns |= {name: [record.extras.get(name) for record in records] for name in extras}
    return pa.table(columns, pa.schema([*SCHEMA, *extras.items()], SCHEMA.metadata))


def join_labels(networks: pa.Table, labels: pa.Table) -> pa.Table:
    """Return the `networks` that `labels` lists, in its order and with its group, split and label."""
    import pyarrow.compute as pc

    positions = pc.index_in(labels["model_id"], networks["model_id"].combine_chunks())
    labels, networks = labels.filter(positions.is_valid()), networks.take(positions.drop_null())
    for name in LABELS.names[1:]:
        networks = networks.set_column(networks.schema.get_field_index(name), name, labels[name])
    return networks


def rows_in_split(labels: pa.Table, split: str) -> pa.Table:
    import pyarrow.compute as pc

    return labels.filter(pc.field("split").isin(split.split("+")))


def read_split_labels(file: Location, split: str) -> pa.Table:
    """Return one split's rows of a table of labels."""
    return rows_in_split(arrow.read([file], LABELS, LABELS.names), split)


def label_columns(table: pa.Table) -> pa.Table:
    return table.select(LABELS.names).replace_schema_metadata(LABELS.metadata)


def to_column(values: np.ndarray) -> pa.Array:
    """Return (n,) numbers as a column, or (n, k) as a column of lists."""
    flat = pa.array(values.ravel())
    return flat if values.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])


def to_array(column: pa.ChunkedArray) -> np.ndarray:
    """Return the numbers that `to_column` was given."""
    if not pa.types.is_fixed_size_list(column.type):
        return column.to_numpy()
    return column.combine_chunks().flatten().to_numpy().reshape(-1, column.type.list_size)
