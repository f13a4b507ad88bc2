"""`rejects.parquet`, which lists what `ingest` left out and why."""

from collections.abc import Iterable

import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.zoo.published.reading import Reject

REJECTS = arrow.versioned("rejects", 1, [(name, pa.string()) for name in Reject._fields])


def reject_table(rejects: Iterable[Reject]) -> pa.Table:
    return pa.Table.from_pylist([reject._asdict() for reject in sorted(rejects)], REJECTS)
