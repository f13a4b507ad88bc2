"""Read a zoo's cached traces on the driver, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from stages.jobs.files import Artifact
from stages.jobs.summaries import TraceSummary

if TYPE_CHECKING:
    from hiddenprobe.networks.trace import Trace


def cached_batches(traced: Artifact) -> Iterator[tuple[Trace, pa.Table]]:
    """Yield each batch with its rows, which have `model_id` and `group`."""
    import torch

    from hiddenprobe.networks.trace import Trace
    from hiddenprobe.training.loading import load_traces
    from hiddenprobe.zoo.prober import BATCH_SIZE

    for file in traced.locations():
        dataset = load_traces([file], TraceSummary.of(traced).capture, torch.device("cpu"))
        for rows in dataset.batch_rows(BATCH_SIZE):
            batch = dataset.take(rows)
            assert isinstance(batch, Trace)
            yield batch, dataset.rows.take(rows)
