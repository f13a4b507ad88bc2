"""A user's own checkpoints. By default every labelled one must be usable."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError, Unreadable, remark
from hiddenprobe.io.states import in_batches, read_state
from hiddenprobe.networks.registry import network_from_state_dict
from hiddenprobe.tasks.registry import task_fields
from hiddenprobe.zoo.folder.index import Entry, FolderIndex
from hiddenprobe.zoo.folder.settings import FolderZoo
from hiddenprobe.zoo.info import check_alike, signature
from hiddenprobe.zoo.oversized import OVERSIZED, oversized
from hiddenprobe.zoo.published.reading import Reject
from hiddenprobe.zoo.table import ZooRecord, zoo_table
from stages.ingest.rejects import reject_table
from stages.support.files import Output, Summary
from stages.support.shards import finish_shards, write_parts
from stages.support.stage import Context, Job


def run(job: Job[FolderIndex], context: Context) -> Summary:
    listing, zoo, size = job.config, job.config.zoo, context.resources.ingest.shard_size
    remarks = [remark(kind, names) for kind, names in listing.remarks.items()]  # planning has shown these
    extras = {
        name: pa.string() if isinstance(value, str) else pa.float64()
        for entry in listing.entries
        for name, value in entry.extras.items()
    }
    pieces = in_batches(listing.entries, lambda entry: zoo.source / entry.name, size)
    shards = {f"{size}-{index:06d}": piece for index, piece in enumerate(pieces)}
    request = context.resources.request("ingest")
    done = finish_shards(job, context, partial(_ingest, zoo, extras), shards, request).values()

    rejects = [Reject(*each) for _, facts in done for each in facts["rejects"]]
    kept = [each for _, facts in done for each in facts["kept"]]
    same = defaultdict(list)
    for name, _, content in kept:
        same[content].append(name)
    twins = [" = ".join(names) for names in same.values() if len(names) > 1]
    sizes = {name: size for _, facts in done for name, size in facts.get("sizes", {}).items()}
    found = {
        "duplicate checkpoints": twins,
        "rejected": [reject.model_id for reject in rejects],
        OVERSIZED: oversized(list(sizes), list(sizes.values())),
    }
    left_out = [Reject(name, "", kind, "") for kind, names in listing.remarks.items() for name in names]
    table = reject_table([*rejects, *left_out])
    if not kept or len(rejects) > zoo.max_rejected * len(listing.entries):
        (job.work / "rejects.parquet").write(arrow.to_parquet(table))
        lines = [f"{len(rejects):,} of {len(listing.entries):,} checkpoints cannot be used:"]
        lines += [f"  {each.model_id}: {each.reason}: {each.detail}." for each in rejects[:3]]
        lines += [f"  All are listed in {job.work / 'rejects.parquet'}"] * (len(rejects) > 3)
        lines += ["To go on without them, set zoo.max_rejected to the share that may be left out."] * bool(
            kept
        )
        raise InputError("\n".join(lines))
    check_alike([(name, shapes) for name, shapes, _ in kept])
    for kind, names in found.items():
        if names:
            remarks.append(remark(kind, names))
            context.log(f"{job.name}: warning: {remarks[-1]}")

    for output, _ in done:
        job.output.adopt(output)
    job.output.write("rejects.parquet", table)
    configs = {entry.config.model_dump_json(): entry.config for entry in listing.entries}
    return {
        **task_fields(listing.task),
        "blueprints": [each.given() for each in configs.values()],
        "remarks": remarks,
        "note": f"{len(kept):,} networks, and {len(rejects):,} rejected",
    }


def _ingest(
    zoo: FolderZoo, extras: Mapping[str, pa.DataType], name: str, entries: Sequence[Entry], output: Output
) -> Summary:
    members, rejects = [], []
    for entry in entries:
        try:
            state = read_state(zoo.source / entry.name, int(zoo.max_member_mb * 2**20))
            network = network_from_state_dict(state, entry.config)
            members.append(
                ZooRecord(entry.name, entry.group, entry.split, entry.label, *network, entry.extras)
            )
        except Unreadable as error:
            rejects.append(Reject(entry.name, entry.split, error.reason, error.detail))
    write_parts(output, f"zoo-{name}", [zoo_table(members, extras)])
    kept = [
        (
            each.model_id,
            signature(each.architecture),
            hashlib.sha256(each.weights.data).hexdigest()[:16],
        )
        for each in members
    ]
    sizes = {each.model_id: float(np.abs(each.weights).max()) for each in members}
    return {"kept": kept, "rejects": rejects, "sizes": sizes}
