"""Run every network on the fixed bank, on a pool of actors, and cache what a readout needs of it."""

from __future__ import annotations

import time
from functools import partial

from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.networks.capture import Capture, unit_layers
from hiddenprobe.probes import fixed
from hiddenprobe.zoo import padded
from hiddenprobe.zoo.info import ZooInfo
from stages.support import devices
from stages.support.files import Output, Summary, check_space
from stages.support.fits import BANK_FILE
from stages.support.resources import Request
from stages.support.shards import Pool, Work, run_shards, write_parts
from stages.support.stage import Context, Job, Stage, in_turn
from stages.support.units import in_bytes


def run(job: Job[Capture], context: Context) -> Summary:
    pad, bank = job.inputs["pad"], job.inputs["probes"].folder / BANK_FILE
    cost = _disk_cost(job.config, fixed.from_bytes(bank.read()), pad.summary)
    context.log(f"{job.name}: will take about {in_bytes(cost)} of disk")
    check_space(job.work, cost)

    request = context.resources.request("trace")
    pool = Pool(partial(_start, job.config, bank, request, context.resources.trace.batch_size))
    shards = {file.name.removesuffix(".parquet"): file for file in pad.starting("")}
    facts = run_shards(job, context, pool, shards, request)
    devices.warn_if_unused(context, job.name, request, facts[-1]["device"])
    files = job.output.files.values()
    return {
        "capture": job.config.model_dump(mode="json"),
        "estimated_bytes": cost,
        # From the start of the first shard to the end of the last, so without the start of the actors.
        "span_seconds": max(each["ended"] for each in facts) - min(each["began"] for each in facts),
        "devices": sorted({each["device"] for each in facts}),
        "gpu_ids": sorted({gpu for each in facts for gpu in each["gpu_ids"]}),
        "note": f"{job.output.rows(''):,} traces in {in_bytes(sum(file.size for file in files))}",
    }


def _disk_cost(capture: Capture, bank: fixed.Bank, pad: Summary) -> int:
    import torch

    from hiddenprobe.networks.batch import NetworkBatch
    from hiddenprobe.networks.forward import trace

    routes = {name: torch.from_numpy(route) for name, route in bank.items()}
    example = trace(NetworkBatch.blank(ZooInfo(**pad["zoo"]).architecture), routes, capture).stored()
    _, _, responses, numbers = example.hidden.shape
    unit = responses * numbers * example.hidden.element_size()
    return sum(
        count * (example.output.nbytes + unit * len(unit_layers(tuple(widths), capture)))
        for widths, count in pad["widths"]
    )


def _start(capture: Capture, bank: Location, request: Request, batch_size: int) -> Work:
    import torch

    from hiddenprobe.zoo.traces import trace_table

    device = devices.claim_device(request)
    routes = {
        name: torch.from_numpy(route).to(device) for name, route in fixed.from_bytes(bank.read()).items()
    }

    def work(name: str, file: Location, output: Output) -> Summary:
        began = time.time()
        groups = arrow.read_groups(file, padded.SCHEMA, padded.SCHEMA.names)
        batches = (
            rows.slice(start, batch_size) for rows in groups for start in range(0, len(rows), batch_size)
        )
        write_parts(output, name, (trace_table(batch, routes, capture) for batch in batches))
        return devices.describe(device) | {"began": began, "ended": time.time()}

    return work


STAGE = Stage("trace", 1, in_turn(run), needs=lambda config: "trace")
