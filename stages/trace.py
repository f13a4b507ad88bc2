"""Run every network on the fixed bank, and cache what a readout needs of it."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import warning_about
from hiddenprobe.core.storage import Location
from hiddenprobe.core.units import format_bytes
from hiddenprobe.networks.capture import Capture, unit_layers
from hiddenprobe.probes import fixed
from hiddenprobe.zoo import padded, traces
from hiddenprobe.zoo.table import IDENTITY_COLUMNS, REFERENCE
from stages.fitting.fits import BANK_FILE
from stages.jobs.files import Artifact, Output, check_space
from stages.jobs.shards import Facts, Streamed, run_shards
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import PadSummary, TraceSummary
from stages.workers import devices
from stages.workers.worker import Worker

# These count a network's weights and its trace together. A small zoo is still cut into about MIN_SHARDS.
SHARD_BYTES, MIN_SHARD_BYTES, MIN_SHARDS = 32 * 2**20, 2**17, 32
CPU_BATCH_BYTES = 2**21


class RowSpan(NamedTuple):
    """Rows `start` to `stop` of the files laid end to end."""

    files: list[Location]
    start: int
    stop: int


def run(job: Job[Capture], context: Context) -> TraceSummary:
    pad, bank = job.inputs["pad"], job.inputs["probes"].folder / BANK_FILE
    zoo = PadSummary.of(pad)
    cost = _disk_cost(job.config, fixed.from_bytes(bank.read()), zoo)
    context.log(f"{job.name}: will take about {format_bytes(cost)} of disk")
    check_space(job.work, cost)

    networks = max(1, sum(count for _, count in zoo.widths))
    row_bytes = cost / networks + 4 * zoo.zoo.architecture.size
    shard_bytes = min(SHARD_BYTES, max(MIN_SHARD_BYTES, networks * row_bytes / MIN_SHARDS))
    together = zoo.zoo.family.run_together(zoo.zoo.architecture)
    shards = _cut_into_shards(pad, max(together, math.ceil(shard_bytes / row_bytes)))
    batch_size = context.resources.trace.batch_size
    cpu_batch_size = max(together, math.ceil(CPU_BATCH_BYTES / row_bytes))
    set_up = partial(_set_up, job.config, bank, batch_size, cpu_batch_size)
    steps = Streamed(partial(_read, job.zoo_source), set_up, partial(_write, job.config))
    receipts = run_shards(job, context, steps, shards, "trace")

    facts = [receipt.facts for receipt in receipts.values()]
    if warning := devices.unused_gpu_warning(context.executor.request("trace"), facts[-1]["device"]):
        context.log(f"{job.name}: {warning}")
    for fallback in filter(None, (shard["fallback"] for shard in facts)):
        context.warn_once(fallback)
    overflowing = sorted(name for shard in facts for name in shard.get("overflowing", ()))
    if overflowing:
        context.warn_once(warning_about("networks whose responses to the probes overflow", overflowing))
    size = sum(file.size for file in job.output.files.values())
    return TraceSummary(
        capture=job.config,
        estimated_bytes=cost,
        span_seconds=max(shard["ended"] for shard in facts) - min(shard["began"] for shard in facts),
        devices=sorted({shard["device"] for shard in facts}),
        gpu_ids=sorted({gpu for shard in facts for gpu in shard["gpu_ids"]}),
        overflowing=overflowing,
        note=f"{job.output.rows(''):,} traces in {format_bytes(size)}",
    )


def _cut_into_shards(pad: Artifact, shard_rows: int) -> dict[str, RowSpan]:
    """Cut each split into even shards of at most `shard_rows`, whatever files it lies in."""
    files_by_split = defaultdict(list)
    for file in pad.locations():
        files_by_split[file.name.partition("-")[0]].append(file)
    shards = {}
    for split, files in files_by_split.items():
        ends = np.cumsum([0, *(pad.files[file.name].rows for file in files)])
        count = math.ceil(ends[-1] / shard_rows)
        for start, stop in pairwise(int(ends[-1]) * index // count for index in range(count + 1)):
            first, last = np.searchsorted(ends, start, "right") - 1, np.searchsorted(ends, stop)
            offset = int(ends[first])
            shards[f"{split}-{start:08d}-{stop:08d}"] = RowSpan(
                files[first:last], start - offset, stop - offset
            )
    return shards


def _disk_cost(capture: Capture, bank: fixed.Bank, pad: PadSummary) -> int:
    from hiddenprobe.networks.forward import blank_trace
    from hiddenprobe.zoo.tracer import routes_on

    routes = routes_on(bank, "cpu")
    example = blank_trace(pad.zoo.architecture, routes, capture)
    _, _, responses, numbers = example.hidden.shape
    unit_bytes = responses * numbers * np.dtype(capture.dtype).itemsize
    return sum(
        count * (example.output.nbytes + unit_bytes * len(unit_layers(widths, capture)))
        for widths, count in pad.widths
    )


def _read(zoo_source: Path | None, span: RowSpan) -> pa.Table:
    columns = [*IDENTITY_COLUMNS, "weights", "shapes", REFERENCE.name]
    rows = pa.concat_tables(arrow.read_slice(span.files, padded.SCHEMA, columns, span.start, span.stop))
    return padded.found_under(rows.combine_chunks(), zoo_source)


def _set_up(
    capture: Capture, bank: Location, batch_size: int | None, cpu_batch_size: int, worker: Worker
) -> Callable[[pa.Table], tuple[traces.TracedRows, Facts]]:

    from hiddenprobe.kernels.batch_sizes import BatchSizer
    from hiddenprobe.zoo.tracer import Tracer, routes_on

    device = worker.device
    routes = routes_on(fixed.from_bytes(bank.read()), device)
    sizer = BatchSizer(device, batch_size or cpu_batch_size, batch_size is None, worker.request.gpus)
    tracer = Tracer(routes, capture, sizer, worker.uses_fast_path)

    def trace_rows(rows: pa.Table) -> tuple[traces.TracedRows, Facts]:
        began, traced = time.time(), tracer(rows)
        facts = {"device": device.type, "gpu_ids": worker.gpu_ids, "began": began}
        return traced, facts | {"fallback": tracer.fallback}

    return trace_rows


def _write(capture: Capture, name: str, result: tuple[traces.TracedRows, Facts], output: Output) -> Facts:
    traced, facts = result
    output.write(f"{name}.parquet", traces.to_table(traced, capture))
    return facts | {"ended": time.time(), "overflowing": traced.overflowing}


STAGE = Stage("trace", 2, run, needs=lambda config: "trace")
