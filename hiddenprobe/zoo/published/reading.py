"""What the readers share."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.archives import Archive, ArchiveEntry, open_archive
from hiddenprobe.io.formats.torch_files import TorchCheckpoint
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.zoo.published.settings import PublishedZoo
from hiddenprobe.zoo.rejects import Reject
from hiddenprobe.zoo.table import SPLITS, ZooRecord

MAX_TABLE_BYTES = 2**29  # of a split file or a table of metrics, decompressed
ABSENT_FROM_ARCHIVE = "listed in the split but not in the archive"
Files = Sequence[Location]


class Tally(NamedTuple):
    """A count of something other than networks: of files `skipped`, of `oddities`, or of the zoo's `size`."""

    kind: str
    what: str
    number: int = 1


Finding = ZooRecord | Reject | Tally


class SelectedFile(NamedTuple):
    """A member of the archive that the official split asks for."""

    entry: ArchiveEntry
    group: str
    split: str
    label: float
    extras: Mapping[str, Any] | None = None


@dataclass
class Survey:
    """A reader's plan for an archive, and what it counted while listing it."""

    shards: list[Any]  # each is an argument for the reader's `read`
    tallies: list[Tally] = field(default_factory=list)


def survey_archive(
    archive: Location, shard_size: int, select: Callable[[Archive], Iterable[SelectedFile | Tally]]
) -> Survey:
    """Cut the selected files into shards, in the archive's order. A compressed tar is one shard."""
    selected_files: dict[str, SelectedFile] = {}
    counts: Counter[tuple[str, str]] = Counter()
    with open_archive(archive) as opened:
        for choice in select(opened):
            if isinstance(choice, Tally):
                counts[choice.kind, choice.what] += choice.number
                continue
            # As when an archive is unpacked, the later of two members with one name wins.
            is_repeated = choice.entry.name in selected_files
            counts["skipped", "replaced by a later member of that name"] += is_repeated
            selected_files[choice.entry.name] = choice
        counts["skipped", "links and other members that are no plain files"] += opened.irregular
        shard_size = max(1, len(selected_files)) if opened.sequential else shard_size
    ordered = sorted(selected_files.values(), key=lambda selected: selected.entry.offset)
    shards = [ordered[start : start + shard_size] for start in range(0, len(ordered), shard_size)]
    return Survey(shards, [Tally(*key, count) for key, count in counts.items() if count])


# Returns a checkpoint's architecture and weights, or None to leave it out. It may append to the tallies.
ParseCheckpoint = Callable[
    [TorchCheckpoint, SelectedFile, list[Tally]], tuple[Architecture, np.ndarray] | None
]


def read_selected(
    settings: PublishedZoo, archive: Location, selected_files: Iterable[SelectedFile], parse: ParseCheckpoint
) -> Iterator[Finding]:
    """Yield a record or a reject for each file, and whatever tallies `parse` adds."""
    with open_archive(archive) as opened:
        for selected in selected_files:
            entry, group, split, label, extras = selected
            tallies: list[Tally] = []
            try:
                checkpoint = TorchCheckpoint(opened.read(entry, settings.member_limit), settings.member_limit)
                if network := parse(checkpoint, selected, tallies):
                    yield ZooRecord(entry.name, group, split, label, *network, extras or {})
                yield from tallies
            except Unreadable as error:
                yield Reject(entry.name, split, error.reason, error.detail)


def read_split_file(file: Location) -> bytes:
    if (file.size() or 0) > MAX_TABLE_BYTES:
        raise InputError(f"{file} is past the limit of {MAX_TABLE_BYTES >> 20} MiB for a split file.")
    return file.read()


def split_rows(
    file: Location, key: Callable[[str], str], label_column: str, *more_columns: str
) -> dict[str, tuple[Any, ...]]:
    """Return a split file's parallel lists as (split, label, *more_columns), by `key` of each path."""
    rows: dict[str, tuple[Any, ...]] = {}
    content = read_split_file(file)
    try:
        lists = json.loads(content)
        for split in SPLITS:
            columns = [lists[split][name] for name in ("path", label_column, *more_columns)]
            for path, value, *rest in zip(*columns, strict=True):
                if rows.setdefault(key(path), (split, float(value), *rest))[0] != split:
                    raise ValueError(f"{path} is in two splits")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is not this zoo's split file ({type(error).__name__}: {error}).") from None
    return rows


def path_suffix(path: str, count: int) -> str:
    """Return a path's last `count` parts. Archives and split files disagree on what comes before."""
    return "/".join(path.replace("\\", "/").split("/")[-count:])


def typed_columns(row: Mapping[str, Any], columns: Mapping[str, pa.DataType]) -> dict[str, Any]:
    """Return a CSV row's `columns` as text or floats. What is absent or unreadable is None."""

    def convert(text: Any, data_type: pa.DataType) -> Any:
        try:
            return text if data_type == pa.string() else float(text)
        except (TypeError, ValueError):
            return None

    return {name: convert(row.get(name), data_type) for name, data_type in columns.items()}
