"""Resumable work on Ray Data, with a row per shard.

Workers write their own files, so only small receipts pass through Ray. A shard's receipt is written after
its files; a shard without one is done again in a new folder, and so each row is committed exactly once.
"""

from __future__ import annotations

import pickle
import queue
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import chain, takewhile
from typing import Any

import pyarrow as pa

from hiddenprobe.core import user_code
from hiddenprobe.core.storage import Location
from stages.support.files import Output, StoredFile, Summary
from stages.support.resources import Request
from stages.support.shared_root import check_sees, write_mark
from stages.support.stage import Context, Failure, Job, RemoteFailure

FILE_BYTES = 64 * 2**20

# Does one shard, given its name and what to do. May return a few facts about it.
Work = Callable[[str, Any, Output], Summary | None]


@dataclass(frozen=True)
class Pool:
    """Work that needs setting up, such as a GPU: `start` runs once in each actor of a pool."""

    start: Callable[[], Work]


def run_shards(
    job: Job[Any], context: Context, work: Work | Pool, shards: Mapping[str, Any], request: Request
) -> list[Summary]:
    """Do the unfinished `shards`, add the files of all to the job's output, and return their facts."""
    done = finish_shards(job, context, work, shards, request)
    for output, _ in done.values():
        job.output.adopt(output)
    return [facts for _, facts in done.values()]


def finish_shards(
    job: Job[Any], context: Context, work: Work | Pool, shards: Mapping[str, Any], request: Request
) -> dict[str, tuple[Output, Summary]]:
    """Do the unfinished `shards`, and return the files and facts of each, which lie in the work folder."""
    import ray.data

    receipts = _finished(job.work, shards)
    if receipts:
        context.log(f"{job.name}: resuming with {len(receipts)} of {len(shards)} shards done")
    items = [
        {"name": name, "shard": pickle.dumps((user_code.folders, each))}
        for name, each in shards.items()
        if name not in receipts
    ]
    context.progress(job, len(receipts) / max(1, len(shards)), "starting workers")
    if items:
        mark = write_mark(context.scratch)
        settings = ray.data.DataContext.get_current()
        settings.enable_progress_bars = settings.print_on_execution_start = False
        size = min(request.parallel, len(items))
        options: dict[str, Any] = {"batch_size": 1, "batch_format": "pyarrow", "num_cpus": request.cpus}
        rows = ray.data.from_items(items, override_num_blocks=len(items))
        if isinstance(work, Pool):
            pool = ray.data.ActorPoolStrategy(min_size=1, initial_size=size, max_size=size)
            rows = rows.map_batches(
                _Actor,
                fn_constructor_args=(work, job.work, mark),
                compute=pool,
                num_gpus=request.gpus,
                **options,
            )
        else:
            tasks = ray.data.TaskPoolStrategy(size=size)
            rows = rows.map_batches(_do, fn_args=(work, job.work, mark), compute=tasks, **options)
        for row in _watched(rows.iter_rows(), request):
            result = pickle.loads(row["result"])
            if isinstance(result, Failure):
                raise RemoteFailure(result)
            receipts[row["name"]] = result
            context.progress(job, len(receipts) / len(shards), f"{len(receipts)}/{len(shards)} shards")

    def opened(receipt: Any) -> tuple[Output, Summary]:
        files = {file: StoredFile(**stored) for file, stored in receipt["files"].items()}
        return Output(job.work / receipt["folder"], files), receipt["facts"]

    return {name: opened(receipts[name]) for name in shards}


def write_parts(output: Output, stem: str, tables: Iterable[pa.Table]) -> None:
    """Write `tables` as `<stem>-<part>.parquet`, holding about FILE_BYTES in memory at a time."""
    held: list[pa.Table] = []
    parts = size = 0
    for table in chain(tables, [None]):
        if table is not None and table.num_rows:
            held.append(table)
            size += table.nbytes
        if held and (table is None or size >= FILE_BYTES):
            output.write(f"{stem}-{parts:04d}.parquet", pa.concat_tables(held))
            held, parts, size = [], parts + 1, 0


def _watched(rows: Iterable[Any], request: Request) -> Iterator[Any]:
    """Ray Data waits in silence for resources that are gone, so one thread reads it and this one looks."""
    arrived: queue.Queue[Any] = queue.Queue()
    stop = threading.Event()

    def read() -> None:
        try:
            for row in takewhile(lambda _: not stop.is_set(), rows):
                arrived.put(row)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    try:
        while True:
            try:
                row = arrived.get(timeout=2)
            except queue.Empty:
                request.check()
                continue
            if isinstance(row, Exception):
                raise row
            if row is None:
                return
            yield row
    finally:
        stop.set()


def _finished(work: Location, shards: Mapping[str, Any]) -> dict[str, Any]:
    sizes, receipts = work.sizes(), {}
    for name in shards:
        receipt = (work / f"receipts/{name}.json").read_json() if f"receipts/{name}.json" in sizes else None
        files = receipt["files"].items() if receipt else ()
        if receipt and all(
            sizes.get(f"{receipt['folder']}/{file}") == stored["size"] for file, stored in files
        ):
            receipts[name] = receipt
    return receipts


def _do(batch: pa.Table, work: Work, folder: Location, mark: Location) -> pa.Table:
    results = []
    for row in batch.to_pylist():
        own = f"shards/{row['name']}-{uuid.uuid4().hex[:8]}"
        output = Output(folder / own)
        try:
            check_sees(mark)
            folders, shard = pickle.loads(row["shard"])
            user_code.search(folders)
            facts = work(row["name"], shard, output) or {}
            files = {name: asdict(stored) for name, stored in output.files.items()}
            result: object = {"folder": own, "files": files, "facts": facts}
            (folder / f"receipts/{row['name']}.json").write_json(result)
        except Exception as error:
            result = Failure.of(error)
        results.append({"name": row["name"], "result": pickle.dumps(result)})
    return pa.Table.from_pylist(results)


class _Actor:
    def __init__(self, pool: Pool, folder: Location, mark: Location) -> None:
        self.pool, self.folder, self.mark = pool, folder, mark
        self.work: Work | None = None

    def __call__(self, batch: pa.Table) -> pa.Table:
        return _do(batch, self._work, self.folder, self.mark)

    def _work(self, name: str, shard: Any, output: Output) -> Summary | None:
        # Set up on first use: an error in a constructor would make Ray restart the actor, not report it.
        self.work = self.work or self.pool.start()
        return self.work(name, shard, output)
