"""The files that stages read and write."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from hiddenprobe import arrow
from hiddenprobe.storage import Location

# A few facts about an artifact, as JSON, for later stages and for the user.
Summary = dict[str, Any]


@dataclass(frozen=True)
class StoredFile:
    size: int
    sha256: str
    rows: int | None = None


@dataclass(frozen=True)
class Artifact:
    """The committed output of a stage."""

    stage: str
    commit: str
    folder: Location
    files: Mapping[str, StoredFile]
    summary: Summary
    seconds: float

    def starting(self, prefix: str) -> tuple[Location, ...]:
        return tuple(self.folder / name for name in sorted(self.files) if name.startswith(prefix))


@dataclass
class Output:
    """A folder being written. Only the files recorded here are committed."""

    folder: Location
    files: dict[str, StoredFile] = field(default_factory=dict)

    def write(self, name: str, content: bytes | pa.Table) -> None:
        table = content if isinstance(content, pa.Table) else None
        data = content if table is None else arrow.to_parquet(table)
        (self.folder / name).write(data)
        rows = None if table is None else table.num_rows
        self.files[name] = StoredFile(len(data), hashlib.sha256(data).hexdigest(), rows)

    def rows(self, prefix: str) -> int:
        return sum(file.rows or 0 for name, file in self.files.items() if name.startswith(prefix))

    def adopt(self, other: Output) -> None:
        for name in other.files:
            (other.folder / name).copy_to(self.folder / name)
        self.files |= other.files
