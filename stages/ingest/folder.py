"""Ingest every checkpoint of a user's folder. What is stored depends on no label."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.read import read_networks
from hiddenprobe.io.references import reference_if_large
from hiddenprobe.io.sources import Source, in_shards
from hiddenprobe.zoo.checks import TooManyRejected, check_networks
from hiddenprobe.zoo.folder.index import FolderIndex
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.inventory import Inventory
from hiddenprobe.zoo.rejects import Reject, reject_table
from hiddenprobe.zoo.table import ZooRecord, zoo_table
from stages.jobs.files import Output
from stages.jobs.shards import Facts, run_shards, write_parts
from stages.jobs.stage import Context, Job
from stages.jobs.summaries import INVENTORY_FILE, ZooSummary

ADVICE = "To go on without them, set zoo.max_rejected to the fraction that may be left out."


def run(job: Job[FolderIndex], context: Context) -> ZooSummary:
    folder, shard_size = job.config, context.resources.ingest.shard_size
    batches = in_shards(folder.sources, shard_size)
    shards = {f"{shard_size}-{index:06d}": sources for index, sources in enumerate(batches)}
    receipts = run_shards(job, context, partial(_ingest, folder.zoo), shards, "ingest", redo_if="refused")
    inventory = Inventory()
    for receipt in receipts.values():
        inventory.extend(Inventory.from_json(receipt.facts["inventory"]))
    rejects = reject_table(
        Reject(entry.name, "", entry.skip_reason or entry.reason, entry.detail)
        for entry in inventory.unusable
    )
    try:
        warnings = check_networks(inventory, folder.labels, folder.zoo.max_rejected)
    except InputError as error:
        lines = [str(error)]
        if len(rejects) > 3:
            (job.work / "rejects.parquet").write(arrow.to_parquet(rejects))
            lines.append(f"All that cannot be used are listed in {job.work / 'rejects.parquet'}")
        raise InputError(
            "\n".join([*lines, ADVICE] if isinstance(error, TooManyRejected) else lines)
        ) from None
    for warning in warnings:
        context.warn_once(warning)
    job.output.write("rejects.parquet", rejects)
    job.output.write(INVENTORY_FILE, json.dumps(inventory.to_json()).encode())
    refused = sum(len(receipt.facts["refused"]) for receipt in receipts.values())
    return ZooSummary(note=f"{len(inventory.networks):,} networks, and {refused:,} rejected")


def _ingest(zoo: FolderZoo, name: str, sources: Sequence[Source], output: Output) -> Facts:
    inventory, records = Inventory(), []
    for source, result in zip(
        sources, read_networks(sources, zoo.architecture, zoo.max_member_mb), strict=True
    ):
        inventory.add(result)
        if isinstance(result, LoadedNetwork):
            assert isinstance(source.location, Path | Location)
            reference = reference_if_large(result, source.location)
            weights = np.empty(0, np.float32) if reference else result.weights
            records.append(
                ZooRecord(result.name, "", "", np.nan, result.architecture, weights, {}, reference)
            )
    write_parts(output, f"zoo-{name}", [zoo_table(records, {})])
    refused = [entry.name for entry in inventory.unusable if not entry.skip_reason]
    return {"inventory": inventory.to_json(), "refused": refused}
