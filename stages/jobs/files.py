"""The files that stages read and write."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import RunError
from hiddenprobe.core.storage import Location
from hiddenprobe.core.units import format_bytes


@dataclass(frozen=True)
class StoredFile:
    size: int
    sha256: str
    rows: int | None = None


@dataclass(frozen=True, eq=False)
class Artifact:
    """The committed output of a stage."""

    stage: str
    commit: str
    folder: Location
    files: Mapping[str, StoredFile]
    summary: Mapping[str, Any]  # as stored; read it through its class in `summaries`
    seconds: float

    def locations(self, prefix: str = "") -> tuple[Location, ...]:
        """Return its files whose names start with `prefix`, in order of name."""
        return tuple(self.folder / name for name in sorted(self.files) if name.startswith(prefix))


@dataclass
class Output:
    """A folder being written. Only the files recorded here are committed."""

    folder: Location
    files: dict[str, StoredFile] = field(default_factory=dict)

    def write(self, name: str, content: bytes | pa.Table) -> None:
        if isinstance(content, pa.Table):
            self.write_chunks(name, [arrow.to_parquet(content)], content.num_rows)
        else:
            self.write_chunks(name, [content])

    def write_chunks(self, name: str, chunks: Iterable[bytes], rows: int | None = None) -> None:
        digest, size = hashlib.sha256(), 0

        def measured() -> Iterator[bytes]:
            nonlocal size
            for chunk in chunks:
                digest.update(chunk)
                size += len(chunk)
                yield chunk

        (self.folder / name).write_chunks(measured())
        self.files[name] = StoredFile(size, digest.hexdigest(), rows)

    def rows(self, prefix: str) -> int:
        return sum(file.rows or 0 for name, file in self.files.items() if name.startswith(prefix))


def check_space(work: Location, needed: int) -> None:
    """Fail now if a local root lacks room for `needed` bytes, less what `work` already holds."""
    if not work.is_local:
        return
    parent = Path(work.path).parent
    free = shutil.disk_usage(parent).free + sum(work.sizes().values())
    if needed > free:
        raise RunError(f"it needs {format_bytes(needed)} under {parent}, where {format_bytes(free)} is free.")
