"""Resumable work in shards.

Workers write their own files, so only small receipts reach the driver. A shard's receipt is written after
its files. A shard without one is done again in a new folder, and so each row is committed exactly once.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa

from hiddenprobe.core.storage import Location
from stages.support.files import Output, StoredFile
from stages.support.stage import Context, Job
from stages.support.worker import Worker

FILE_BYTES = 64 * 2**20

Facts = dict[str, Any]  # JSON that a shard passes to its own stage
# Does one shard, given its name and its item.
ShardFunction = Callable[[str, Any, Output], Facts | None]


@dataclass(frozen=True)
class WithSetup:
    """A shard function that needs setting up, as on a GPU. `setup` makes it, once in each worker."""

    setup: Callable[[Worker], ShardFunction]


@dataclass(frozen=True)
class Receipt:
    """A finished shard. Its files lie in the job's work folder."""

    output: Output
    facts: Facts


def run_shards(
    job: Job[Any],
    context: Context,
    function: ShardFunction | WithSetup,
    items: Mapping[str, Any],
    section: str,
    publish: bool = True,
) -> dict[str, Receipt]:
    """Do the shards that an earlier run left unfinished, and return the receipts of all, in order.

    Args:
        job: Its work folder holds the shards.
        context: Its executor runs them.
        function: What to do with each.
        items: By the shards' names, which must change if an item does.
        section: The section of `resources` that sizes the workers.
        publish: Whether the shards' files are the job's output. The workers then link them into it.
    """
    receipts = _finished(job.work, items)
    if receipts:
        context.log(f"{job.name}: resuming with {len(receipts)} of {len(items)} shards done")
    context.progress(job, len(receipts) / max(1, len(items)), "starting workers")
    shards = [_Shard(name, item) for name, item in items.items() if name not in receipts]
    if publish:
        shards += [_Shard(name, None, receipt) for name, receipt in receipts.items()]
    if shards:
        runner = _ShardRunner(function, job.work, job.output.folder if publish else None)
        request, stateful = context.executor.request(section), isinstance(function, WithSetup)
        for name, receipt in context.executor.map(runner, shards, request, stateful):
            receipts[name] = receipt
            context.progress(job, len(receipts) / len(items), f"{len(receipts)}/{len(items)} shards")
    if publish:
        for receipt in receipts.values():
            job.output.files |= receipt.output.files
    return {name: receipts[name] for name in items}


def write_parts(output: Output, stem: str, tables: Iterable[pa.Table]) -> None:
    """Write `tables` as `<stem>-<part>.parquet`, holding about FILE_BYTES in memory at a time."""
    buffered: list[pa.Table] = []
    part = size = 0
    for table in tables:
        if table.num_rows:
            buffered.append(table)
            size += table.nbytes
        if size >= FILE_BYTES:
            output.write(f"{stem}-{part:04d}.parquet", pa.concat_tables(buffered))
            buffered, part, size = [], part + 1, 0
    if buffered:
        output.write(f"{stem}-{part:04d}.parquet", pa.concat_tables(buffered))


@dataclass(frozen=True)
class _Shard:
    name: str
    item: Any
    receipt: Receipt | None = None  # of an earlier run, so that its files need only be published


@dataclass
class _ShardRunner:
    function: ShardFunction | WithSetup
    work: Location
    destination: Location | None

    def __call__(self, worker: Worker, shard: _Shard) -> tuple[str, Receipt]:
        receipt = shard.receipt or self._do(worker, shard)
        if self.destination:
            for name in receipt.output.files:
                (self.destination / name).delete()  # a worker that died may have got this far
                (receipt.output.folder / name).copy_to(self.destination / name)
        return shard.name, receipt

    def _do(self, worker: Worker, shard: _Shard) -> Receipt:
        if isinstance(self.function, WithSetup):
            self.function = self.function.setup(worker)
        folder = f"shards/{shard.name}-{uuid.uuid4().hex[:8]}"
        output = Output(self.work / folder)
        facts = self.function(shard.name, shard.item, output) or {}
        files = {name: asdict(stored) for name, stored in output.files.items()}
        (self.work / f"receipts/{shard.name}.json").write_json(
            {"folder": folder, "files": files, "facts": facts}
        )
        return Receipt(output, facts)


def _finished(work: Location, names: Iterable[str]) -> dict[str, Receipt]:
    """The receipts under `work` whose files are all whole."""
    sizes, receipts = work.sizes(), {}
    for name in names:
        path = f"receipts/{name}.json"
        if path not in sizes or not (stored := (work / path).read_json()):
            continue
        files = {file: StoredFile(**fields) for file, fields in stored["files"].items()}
        if all(sizes.get(f"{stored['folder']}/{file}") == files[file].size for file in files):
            receipts[name] = Receipt(Output(work / stored["folder"], files), stored["facts"])
    return receipts
