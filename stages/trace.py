"""Run every network on the fixed bank, and cache what a readout needs of it."""

from __future__ import annotations

import time
from functools import partial

from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.networks.capture import Capture, unit_layers
from hiddenprobe.probes import fixed
from hiddenprobe.zoo import padded
from stages.support import devices
from stages.support.files import Output, check_space
from stages.support.fits import BANK_FILE
from stages.support.shards import Facts, ShardFunction, WithSetup, run_shards, write_parts
from stages.support.stage import Context, Job, Stage
from stages.support.summaries import PadSummary, TraceSummary
from stages.support.units import format_bytes
from stages.support.worker import Worker


def run(job: Job[Capture], context: Context) -> TraceSummary:
    pad, bank = job.inputs["pad"], job.inputs["probes"].folder / BANK_FILE
    cost = _disk_cost(job.config, fixed.from_bytes(bank.read()), PadSummary.of(pad))
    context.log(f"{job.name}: will take about {format_bytes(cost)} of disk")
    check_space(job.work, cost)

    function = WithSetup(partial(_set_up, job.config, bank, context.resources.trace.batch_size))
    shards = {file.name.removesuffix(".parquet"): file for file in pad.locations()}
    facts = [receipt.facts for receipt in run_shards(job, context, function, shards, "trace").values()]
    if warning := devices.unused_gpu_warning(context.executor.request("trace"), facts[-1]["device"]):
        context.log(f"{job.name}: {warning}")
    size = sum(file.size for file in job.output.files.values())
    return TraceSummary(
        capture=job.config,
        estimated_bytes=cost,
        span_seconds=max(shard["ended"] for shard in facts) - min(shard["began"] for shard in facts),
        devices=sorted({shard["device"] for shard in facts}),
        gpu_ids=sorted({gpu for shard in facts for gpu in shard["gpu_ids"]}),
        note=f"{job.output.rows(''):,} traces in {format_bytes(size)}",
    )


def _disk_cost(capture: Capture, bank: fixed.Bank, pad: PadSummary) -> int:
    import torch

    from hiddenprobe.networks.batch import NetworkBatch
    from hiddenprobe.networks.forward import trace

    routes = {name: torch.from_numpy(route) for name, route in bank.items()}
    example = trace(NetworkBatch.blank(pad.zoo.architecture), routes, capture).stored()
    _, _, responses, numbers = example.hidden.shape
    unit_bytes = responses * numbers * example.hidden.element_size()
    return sum(
        count * (example.output.nbytes + unit_bytes * len(unit_layers(widths, capture)))
        for widths, count in pad.widths
    )


def _set_up(capture: Capture, bank: Location, batch_size: int, worker: Worker) -> ShardFunction:
    import torch

    from hiddenprobe.zoo.traces import trace_table

    device = worker.device
    routes = {
        name: torch.from_numpy(route).to(device) for name, route in fixed.from_bytes(bank.read()).items()
    }

    def trace_file(name: str, file: Location, output: Output) -> Facts:
        began = time.time()
        groups = arrow.read_groups(file, padded.SCHEMA, padded.SCHEMA.names)
        batches = (
            rows.slice(start, batch_size) for rows in groups for start in range(0, len(rows), batch_size)
        )
        write_parts(output, name, (trace_table(batch, routes, capture) for batch in batches))
        return {"device": device.type, "gpu_ids": worker.gpu_ids, "began": began, "ended": time.time()}

    return trace_file


STAGE = Stage("trace", 1, run, needs=lambda config: "trace")
