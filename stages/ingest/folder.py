"""Ingest a user's own checkpoints. By default every labelled one must be usable."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError, Unreadable, remark
from hiddenprobe.core.keys import digest
from hiddenprobe.io.checkpoint import grouped_remarks
from hiddenprobe.io.folders.parts import in_batches
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.registry import changed_config
from hiddenprobe.tasks.registry import task_fields
from hiddenprobe.zoo.folder.index import FolderEntry, FolderIndex
from hiddenprobe.zoo.folder.labels import FolderLabels
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.info import check_same_interface, signature
from hiddenprobe.zoo.oversized import oversized
from hiddenprobe.zoo.published.reading import Reject
from hiddenprobe.zoo.table import ZooRecord, stored_label, zoo_table
from stages.ingest.rejects import reject_table
from stages.jobs.files import Output
from stages.jobs.shards import Facts, run_shards, write_parts
from stages.jobs.stage import Context, Job
from stages.jobs.summaries import CHECKPOINT_REMARKS, ZooSummary


class KeptNetwork(NamedTuple):
    name: str
    signature: str
    digest: str  # of its weights
    largest_weight: float
    remarks: Sequence[str] = ()
    stated: Mapping[str, Any] = {}  # the settings that its file stated


def run(job: Job[FolderIndex], context: Context) -> ZooSummary:
    folder, zoo, shard_size = job.config, job.config.zoo, context.resources.ingest.shard_size
    # Shards are named for the labels too, so that a resumed run never mixes two sets of them.
    labels_digest = digest(FolderLabels(folder).identity())
    stamp = digest([labels_digest, [entry.extras for entry in folder.entries]])[:8]
    batches = in_batches(folder.entries, lambda entry: zoo.source / entry.name, shard_size)
    shards = {f"{stamp}-{shard_size}-{index:06d}": entries for index, entries in enumerate(batches)}
    receipts = run_shards(
        job, context, partial(_ingest, zoo, folder.extra_types()), shards, "ingest", redo_if="rejects"
    ).values()

    rejects = [Reject(*fields) for receipt in receipts for fields in receipt.facts["rejects"]]
    kept = [KeptNetwork(*fields) for receipt in receipts for fields in receipt.facts["kept"]]
    left_out = [Reject(name, "", reason, "") for reason, names in folder.remarks.items() for name in names]
    table = reject_table([*rejects, *left_out])
    if not kept or len(rejects) > zoo.max_rejected * len(folder.entries):
        (job.work / "rejects.parquet").write(arrow.to_parquet(table))
        lines = [f"{len(rejects):,} of {len(folder.entries):,} checkpoints cannot be used:"]
        lines += [f"  {reject.model_id}: {reject.reason}: {reject.detail}." for reject in rejects[:3]]
        if len(rejects) > 3:
            lines.append(f"  All are listed in {job.work / 'rejects.parquet'}")
        if kept:
            lines.append("To go on without them, set zoo.max_rejected to the fraction that may be left out.")
        raise InputError("\n".join(lines))
    check_same_interface([(network.name, network.signature) for network in kept])
    reading_remarks = grouped_remarks((network.name, network.remarks) for network in kept)
    warnings = _checkpoint_remarks(kept, rejects) + reading_remarks
    for warning in warnings:
        context.log(f"{job.name}: warning: {warning}")

    job.output.write("rejects.parquet", table)
    has_stated = any(network.stated for network in kept)
    configs = _completed_configs(folder, kept) if has_stated else folder.configs()
    return ZooSummary(
        **task_fields(folder.task),
        blueprints=[config.given() for config in configs],
        files_state_settings=has_stated,
        remarks=FolderLabels(folder).remarks() + warnings,
        reading_remarks=reading_remarks,
        labels=labels_digest,
        note=f"{len(kept):,} networks, and {len(rejects):,} rejected",
    )


def _completed_configs(folder: FolderIndex, kept: Sequence[KeptNetwork]) -> list[ArchitectureConfig]:
    """Return the distinct settings that the networks run with, including what their files stated."""
    given = {entry.name: entry.config for entry in folder.entries}
    alike = {(id(given[network.name]), repr(network.stated)): network for network in kept}
    configs = [
        changed_config(given[network.name], network.stated, network.name) for network in alike.values()
    ]
    return list({config.model_dump_json(): config for config in configs}.values())


def _checkpoint_remarks(kept: Sequence[KeptNetwork], rejects: Sequence[Reject]) -> list[str]:
    by_weights = defaultdict(list)
    for network in kept:
        by_weights[network.digest].append(network.name)
    duplicates = [" = ".join(names) for names in by_weights.values() if len(names) > 1]
    huge = oversized([network.name for network in kept], [network.largest_weight for network in kept])
    named = zip(CHECKPOINT_REMARKS, (duplicates, [reject.model_id for reject in rejects], huge), strict=True)
    return [remark(reason, names) for reason, names in named if names]


def _ingest(
    zoo: FolderZoo,
    extras: Mapping[str, pa.DataType],
    name: str,
    entries: Sequence[FolderEntry],
    output: Output,
) -> Facts:
    from hiddenprobe.io.references import reference_if_large

    records, kept, rejects = [], [], []
    for entry in entries:
        try:
            network = entry.load(zoo)
        except Unreadable as error:
            rejects.append(Reject(entry.name, entry.split, error.reason, error.detail))
            continue
        reference = reference_if_large(network, zoo.source / entry.name, entry.config)
        record = ZooRecord(
            entry.name,
            entry.group,
            entry.split,
            stored_label(entry.label),
            network.architecture,
            np.empty(0, np.float32) if reference else network.weights,
            entry.extras,
            reference,
        )
        records.append(record)
        kept.append(
            KeptNetwork(
                record.model_id,
                signature(record.architecture),
                network.reference.digest
                if network.reference
                else hashlib.sha256(network.weights.data).hexdigest()[:16],
                float(np.abs(network.weights).max(initial=0)),
                network.remarks,
                network.stated,
            )
        )
    write_parts(output, f"zoo-{name}", [zoo_table(records, extras)])
    return {"kept": kept, "rejects": rejects}
