"""Where one network is to be read from."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Any

from hiddenprobe.core import arrow
from hiddenprobe.core.batching import in_batches
from hiddenprobe.core.buckets import Stamp
from hiddenprobe.core.hashes import stamp_of
from hiddenprobe.core.storage import Location
from hiddenprobe.io.folders.parts import files_of
from hiddenprobe.io.formats.zoo_table import SCHEMA, ZooRow, ZooRows
from hiddenprobe.io.runs.logs import Logged
from hiddenprobe.io.state_dicts.saved_objects import SavedObject

TABLE_SHARD_BYTES, MAX_TABLE_SHARD_ROWS = 16 * 2**20, 1024


@dataclass(frozen=True)
class Source:
    """A checkpoint, a module or state dict that is already in memory, or rows of a zoo table.

    Attributes:
        name: What messages and tables call it.
        location: For a checkpoint, its absolute path, its name on a hub, or its place in a bucket.
        settings: Its own architecture settings, which outrank those that all the sources share.
        in_folder: Whether a search found it, so that it may turn out to be no network at all.
        objects: For a checkpoint in a bucket, all that it may be read from, as that was listed.
        logged: What its run's logs say of it, if they have been read.
        group: The name of that run.
    """

    name: str
    location: Path | Location | SavedObject | ZooRows | ZooRow
    settings: Mapping[str, Any] = field(default_factory=dict)
    in_folder: bool = False
    objects: Mapping[Location, Stamp] = field(default_factory=dict)
    logged: Logged | None = None
    group: str | None = None

    def files(self) -> list[Path]:
        """Return the files of a checkpoint on this machine."""
        if not isinstance(self.location, Path) or not self.location.is_absolute():
            return []
        return list(filter(os.path.isfile, files_of(self.location)))

    def with_settings(self, settings: Mapping[str, Any]) -> "Source":
        """Return it with these settings, which outrank its own."""
        return replace(self, settings={**self.settings, **settings})

    def size(self) -> int:
        """Return the bytes of a checkpoint's files."""
        return sum(map(os.path.getsize, self.files())) + sum(stamp.size for stamp in self.objects.values())

    def stamps(self) -> list[object]:
        """Return what changes whenever one of them is written."""
        return [*map(stamp_of, self.files()), *self.objects.values()]


def in_shards(sources: Iterable[Source], max_count: int) -> Iterator[list[Source]]:
    """Divide the sources among workers, keeping their order. A large table is shared by several."""
    for are_tables, alike in groupby(sources, lambda source: isinstance(source.location, ZooRows)):
        if are_tables:
            yield from ([part] for source in alike for part in _cut_table(source))
        else:
            yield from in_batches(alike, Source.size, max_count)


def _cut_table(source: Source) -> list[Source]:
    assert isinstance(source.location, ZooRows)
    file = source.location.file
    if not arrow.has_format(file, SCHEMA):
        return [source]  # for the reader to refuse by name
    rows = arrow.row_count(file)
    step = max(1, min(MAX_TABLE_SHARD_ROWS, rows * TABLE_SHARD_BYTES // (file.size() or 1)))
    return [replace(source, location=ZooRows(file, start, start + step)) for start in range(0, rows, step)]
