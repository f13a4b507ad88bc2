"""`rejects.parquet`, which lists what `ingest` left out and why."""

from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

from hiddenprobe.core import arrow


class Reject(NamedTuple):
    """A network of the zoo that cannot be used."""

    model_id: str
    split: str
    reason: str
    detail: str


REJECTS = arrow.versioned("rejects", 1, [(name, pa.string()) for name in Reject._fields])


def reject_table(rejects: Iterable[Reject]) -> pa.Table:
    return pa.Table.from_pylist([reject._asdict() for reject in sorted(rejects)], REJECTS)
