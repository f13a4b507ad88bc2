"""Resumable work in shards.

Workers write their own files, so only small receipts reach the driver. A shard's receipt is written after
its files. A shard without one is done again in a new folder, and so each row is committed exactly once.
"""

import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from hiddenprobe.core.storage import Location
from stages.jobs.files import Output, StoredFile
from stages.jobs.stage import Context, Job
from stages.workers.executor import StreamSteps
from stages.workers.worker import Worker

FILE_BYTES = 64 * 2**20

Facts = dict[str, Any]  # JSON that a shard passes to its own stage
# Does one shard, given its name and its item.
ShardFunction = Callable[[str, Any, Output], Facts | None]


@dataclass(frozen=True)
class WithDevice:
    """A shard function that is first given its worker."""

    function: Callable[[Worker, str, Any, Output], Facts | None]


@dataclass(frozen=True)
class Streamed:
    """A shard's work in three steps, so that a GPU waits neither for decoding nor for encoding.

    Attributes:
        read: Turns a shard's item into the input of the computation.
        set_up: Makes the function that computes, once in each worker that has a device.
        write: Stores the result, which it is given in place of the item.
    """

    read: Callable[[Any], Any]
    set_up: Callable[[Worker], Callable[[Any], Any]]
    write: ShardFunction


@dataclass(frozen=True)
class Receipt:
    """A finished shard. Its files lie in the job's work folder."""

    output: Output
    facts: Facts


def run_shards(
    job: Job[Any],
    context: Context,
    function: ShardFunction | WithDevice | Streamed,
    items: Mapping[str, Any],
    section: str,
    publish: bool = True,
    redo_if: str | None = None,
) -> dict[str, Receipt]:
    """Do the shards that an earlier run left unfinished, and return the receipts of all, in order.

    Args:
        job: Its work folder holds the shards.
        context: Its executor runs them.
        function: What to do with each.
        items: By the shards' names, which must change if an item does.
        section: The section of `resources` that sizes the workers.
        publish: Whether the shards' files are the job's output. The workers then link them into it.
        redo_if: The fact that lists what a shard could not read. An earlier run's shard with any is done
            again, since the cause may have passed: a base model that was out of reach, or a missing package.
    """
    receipts = _finished(job.work, items)
    if redo_if:
        receipts = {name: receipt for name, receipt in receipts.items() if not receipt.facts[redo_if]}
    if receipts:
        context.log(f"{job.name}: resuming with {len(receipts)} of {len(items)} shards done")
    context.progress(job, len(receipts) / max(1, len(items)), "starting workers")
    shards = [_Shard(name, item) for name, item in items.items() if name not in receipts]
    if publish:
        shards += [_Shard(name, None, receipt) for name, receipt in receipts.items()]
    if shards:
        request, destination = context.executor.request(section), job.output.folder if publish else None
        if isinstance(function, Streamed):
            write = _ShardRunner(function.write, job.work, destination)
            steps = StreamSteps(partial(_read, function.read), _Computer(function.set_up), write)
            results = context.executor.stream(steps, shards, request)
        else:
            results = context.executor.map(_ShardRunner(function, job.work, destination), shards, request)
        for name, receipt in results:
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


def _read(read: Callable[[Any], Any], worker: Worker, shard: _Shard) -> _Shard:
    return shard if shard.receipt else replace(shard, item=read(shard.item))


@dataclass
class _Computer:
    set_up: Callable[[Worker], Callable[[Any], Any]]
    compute: Callable[[Any], Any] | None = None

    def __call__(self, worker: Worker, shard: _Shard) -> _Shard:
        if shard.receipt:
            return shard
        self.compute = self.compute or self.set_up(worker)
        return replace(shard, item=self.compute(shard.item))


@dataclass(frozen=True)
class _ShardRunner:
    function: ShardFunction | WithDevice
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
        function = self.function
        if isinstance(function, WithDevice):
            function = partial(function.function, worker)
        folder = f"shards/{shard.name}-{uuid.uuid4().hex[:8]}"
        output = Output(self.work / folder)
        facts = function(shard.name, shard.item, output) or {}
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
