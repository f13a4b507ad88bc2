"""What the readers share."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hiddenprobe.core.errors import InputError, Unreadable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.archives import Archive, Entry, open_archive
from hiddenprobe.io.checkpoints import Checkpoint
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.zoo.published.settings import PublishedZoo
from hiddenprobe.zoo.table import SPLITS, ZooRecord

MAX_TABLE_BYTES = 2**29  # of a split file or a table of metrics, decompressed
ABSENT = "listed in the split but not in the archive"

Files = Sequence[Location]


class Reject(NamedTuple):
    """A network of the zoo that cannot be used."""

    model_id: str
    split: str
    reason: str
    detail: str


class Tally(NamedTuple):
    """A count of something other than networks: of files `skipped`, of `oddities`, or of the zoo's `size`."""

    kind: str
    what: str
    number: int = 1


Finding = ZooRecord | Reject | Tally


class Item(NamedTuple):
    """A member of the archive that the official split asks for."""

    entry: Entry
    group: str
    split: str
    label: float
    extras: Mapping[str, Any] | None = None


@dataclass
class Survey:
    pieces: list[Any]
    tallies: list[Tally] = field(default_factory=list)


def survey_items(archive: Location, size: int, select: Callable[[Archive], Iterable[Item | Tally]]) -> Survey:
    """Slices of the selected members, in the order they lie in the file."""
    items: dict[str, Item] = {}
    counts: Counter[tuple[str, str]] = Counter()
    with open_archive(archive) as opened:
        for found in select(opened):
            if isinstance(found, Tally):
                counts[found.kind, found.what] += found.number
                continue
            # As when an archive is unpacked, the later of two members with one name wins.
            counts["skipped", "replaced by a later member of that name"] += found.entry.name in items
            items[found.entry.name] = found
        counts["skipped", "links and other members that are no plain files"] += opened.irregular
        size = max(1, len(items)) if opened.sequential else size
    ordered = sorted(items.values(), key=lambda item: item.entry.offset)
    pieces = [ordered[start : start + size] for start in range(0, len(ordered), size)]
    return Survey(pieces, [Tally(*key, count) for key, count in counts.items() if count])


# Gives a checkpoint's architecture and weights, or None to leave it out. It may add to the list of tallies.
Parse = Callable[[Checkpoint, Item, list[Tally]], tuple[Architecture, np.ndarray] | None]


def read_items(
    settings: PublishedZoo, archive: Location, items: Iterable[Item], parse: Parse
) -> Iterator[Finding]:
    with open_archive(archive) as opened:
        for item in items:
            name, tallies = item.entry.name, list[Tally]()
            try:
                checkpoint = Checkpoint(opened.read(item.entry, settings.member_limit), settings.member_limit)
                if network := parse(checkpoint, item, tallies):
                    yield ZooRecord(name, item.group, item.split, item.label, *network, item.extras or {})
                yield from tallies
            except Unreadable as error:
                yield Reject(name, item.split, error.reason, error.detail)


def read_small(file: Location) -> bytes:
    if (file.size() or 0) > MAX_TABLE_BYTES:
        raise InputError(f"{file} is past the limit of {MAX_TABLE_BYTES >> 20} MiB for a split file.")
    return file.read()


def split_rows(
    file: Location, key: Callable[[str], str], label: str, *more: str
) -> dict[str, tuple[Any, ...]]:
    """A split file's parallel lists as (split, label, *more), by `key` of each path."""
    rows: dict[str, tuple[Any, ...]] = {}
    content = read_small(file)
    try:
        lists = json.loads(content)
        for split in SPLITS:
            for path, value, *rest in zip(
                *(lists[split][name] for name in ("path", label, *more)), strict=True
            ):
                if rows.setdefault(key(path), (split, float(value), *rest))[0] != split:
                    raise ValueError(f"{path} is in two splits")
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is not this zoo's split file ({type(error).__name__}: {error}).") from None
    return rows


def last_parts(path: str, count: int) -> str:
    """The end of a path, since archives and split files disagree on what comes before it."""
    return "/".join(path.replace("\\", "/").split("/")[-count:])


def typed(row: Mapping[str, Any], columns: Mapping[str, pa.DataType]) -> dict[str, Any]:
    """A CSV row's `columns` as their types. What is absent or unreadable is null."""

    def convert(text: Any, kind: pa.DataType) -> Any:
        try:
            return text if kind == pa.string() else float(text)
        except (TypeError, ValueError):
            return None

    return {name: convert(row.get(name), kind) for name, kind in columns.items()}
