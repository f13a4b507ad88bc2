"""The table that `ingest` and `build` write, which is also read wherever checkpoints are."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location

# The columns that follow a network through every table. A folder zoo's have no group, split or label.
IDENTITY = [
    ("model_id", pa.string()),
    ("group", pa.string()),
    ("split", pa.string()),
    ("label", pa.float64()),
    ("architecture", pa.string()),
]
# A `Reference` as JSON, for a network whose `weights` are empty because they stay in its own files.
REFERENCE = pa.field("weights_reference", pa.string())
SCHEMA = arrow.versioned("zoo", 2, [*IDENTITY, ("weights", pa.large_list(pa.float32())), REFERENCE])


@dataclass(frozen=True)
class ZooRow:
    """One network's cells, as yet unchecked."""

    architecture: Any
    weights: Any
    reference: Any = None


@dataclass(frozen=True)
class ZooRows:
    """Rows of one file of a zoo table. By default all of them."""

    file: Location
    start: int = 0
    stop: int = sys.maxsize

    def read(self) -> Iterator[tuple[str, ZooRow]]:
        """Yield each row with its `model_id`."""
        columns = ["model_id", "architecture", "weights", REFERENCE.name]
        try:
            for rows in arrow.read_slice([self.file], SCHEMA, columns, self.start, self.stop):
                names, architectures, references = (rows[index].to_pylist() for index in (0, 1, 3))
                cells = map(ZooRow, architectures, arrow.rows_of(rows["weights"]), references)
                yield from zip(names, cells, strict=True)
        except (OSError, LookupError) as error:
            raise InputError(f"{self.file} is not a whole zoo table: {error.__cause__ or error}") from None


def is_zoo_table(name: str) -> bool:
    return name.startswith("zoo-") and name.endswith(".parquet")
