"""The zoo table: a row per network, with its unpadded weights."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.references import Reference
from hiddenprobe.tasks.task import Label

SPLITS = ("train", "val", "test")
HOLDOUT = "holdout"  # a further split, which `pad` takes out of the others

# The columns that follow a network through every table.
IDENTITY = [
    ("model_id", pa.string()),
    ("group", pa.string()),
    ("split", pa.string()),
    ("label", pa.float64()),
    ("architecture", pa.string()),
]
IDENTITY_COLUMNS = [name for name, _ in IDENTITY]
# In this table alone, `label` is a list if there are several targets.
LABELS = arrow.versioned("labels", 1, IDENTITY[:4])
# A `Reference` as JSON, for a network whose `weights` are empty because they stay in its own files.
REFERENCE = pa.field("weights_reference", pa.string())
SCHEMA = arrow.versioned("zoo", 2, [*IDENTITY, ("weights", pa.large_list(pa.float32())), REFERENCE])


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
    columns["architecture"] = [record.architecture.model_dump_json() for record in records]
    columns["weights"] = arrow.lists([record.weights for record in records], pa.float32())
    columns[REFERENCE.name] = [record.reference and record.reference.model_dump_json() for record in records]
    columns |= {name: [record.extras.get(name) for record in records] for name in extras}
    return pa.table(columns, pa.schema([*SCHEMA, *extras.items()], SCHEMA.metadata))


def networks_in(
    file: Location, start: int = 0, stop: int = sys.maxsize
) -> Iterator[tuple[str, str, np.ndarray, str | None]]:
    """Yield the id, architecture, weights and reference of rows `start` to `stop`, from a user's table."""
    columns = ["model_id", "architecture", "weights", REFERENCE.name]
    try:
        for rows in arrow.read_slice([file], SCHEMA, columns, start, stop):
            names, architectures, references = (rows[index].to_pylist() for index in (0, 1, 3))
            yield from zip(names, architectures, arrow.rows_of(rows[2]), references, strict=True)
    except (OSError, LookupError) as error:
        raise InputError(f"{file} is not a whole zoo table: {error.__cause__ or error}") from None


def with_labels(table: pa.Table, labels: pa.Table) -> pa.Table:
    """Return `table`, with the group, split and label replaced for each `model_id` in `labels`."""
    import pyarrow.compute as pc

    rows = pc.index_in(table["model_id"], labels["model_id"].combine_chunks())
    for name in LABELS.names[1:]:
        column = labels[name].take(rows)
        if column.type == table[name].type:  # several targets have a list, where the table has one number
            column = pc.coalesce(column, table[name])
        table = table.set_column(table.schema.get_field_index(name), name, column)
    return table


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


def stored_label(label: Label) -> float:
    """Return what a zoo's own tables hold, which is NaN for several targets. Fits join the real labels."""
    return math.nan if isinstance(label, tuple | list) else label


def check_splits(labels: pa.Table) -> None:
    """Refuse a zoo in which a network appears twice, or a group lies in two splits."""
    ids: set[str] = set()
    split_of: dict[str, str] = {}
    for model_id, group, split in zip(*(labels[name].to_pylist() for name in LABELS.names[:3]), strict=True):
        if model_id in ids:
            raise InputError(f"the zoo holds '{model_id}' twice.")
        if split_of.setdefault(group, split) != split:
            raise InputError(f"the group '{group}' lies in both {split_of[group]} and {split}.")
        ids.add(model_id)
    if not ids:
        raise InputError("the zoo holds no networks.")
