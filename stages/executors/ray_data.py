"""Shards on Ray Data, with a row for each: mapped by one function, or streamed through pools of actors."""

import pickle
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow, user_code
from hiddenprobe.core.storage import Location
from stages.executors.ray_nodes import check_still_fits, log_to_driver
from stages.workers.executor import Item, Result, StreamSteps
from stages.workers.failures import Failure, RemoteFailure
from stages.workers.resources import Request
from stages.workers.shared_root import check_sees, write_mark
from stages.workers.worker import Worker

NODE_CHECK_SECONDS = 2
STOP_SECONDS = 10
HELPERS_PER_GPU = 8  # the most readers, and the most writers
ARRAY_COLUMNS, LARGE_ARRAY_BYTES = ("array0", "array1", "array2"), 2**20
ONE_SHARD: dict[str, Any] = {"batch_size": 1, "batch_format": "pyarrow"}
_computing = threading.Lock()


def map_on_ray_data(
    function: Callable[[Worker, Item], Result], items: Sequence[Item], request: Request, scratch: Location
) -> Iterator[Result]:
    """`Executor.map`: on tasks, or on actors if they take GPUs, which are slow to start using."""
    import ray.data

    rows, size = _dataset(items), min(request.parallel, len(items))
    arguments = function, request, list(user_code.folders), write_mark(scratch)
    if request.gpus:
        rows = _on_actors(rows, arguments, size, size, request.cpus, request.gpus)
    else:
        tasks = ray.data.TaskPoolStrategy(size=size)
        rows = rows.map_batches(
            _map_batch, fn_args=arguments, compute=tasks, num_cpus=request.cpus, **ONE_SHARD
        )
    return _results(rows, request)


def stream_on_ray_data(
    steps: StreamSteps, items: Sequence[Any], request: Request, scratch: Location
) -> Iterator[Any]:
    """`Executor.stream`. With GPUs, each step has a pool of actors, and shards pass through the object store.

    Readers and writers reserve no CPU. Otherwise the actors that compute could take every one, and wait for
    ever for their input. Ray Data adds more of them while they are what holds the stream back.

    Without GPUs the steps compete for the same cores, and passing shards on would halve the rate. So each
    actor does all three, on a thread for each of three shards.
    """
    rows, size = _dataset(items), min(request.parallel, len(items))
    shared = request, list(user_code.folders), write_mark(scratch)
    if not request.gpus:
        arguments = partial(_all_steps, steps), *shared
        rows = _on_actors(rows, arguments, size, size, request.cpus, threads=len(steps))
        return _results(rows, request)
    helpers = min(len(items), size * HELPERS_PER_GPU)
    rows = _on_actors(rows, (steps.read, *shared), 1, helpers)
    rows = _on_actors(rows, (steps.compute, *shared), size, size, request.cpus, request.gpus)
    rows = _on_actors(rows, (steps.write, *shared), 1, helpers)
    return _results(rows, request)


def _all_steps(steps: StreamSteps, worker: Worker, item: Any) -> Any:
    data = steps.read(worker, item)
    with _computing:
        computed = steps.compute(worker, data)
    return steps.write(worker, computed)


def _dataset(items: Sequence[Any]) -> Any:
    import ray.data

    data_context = ray.data.DataContext.get_current()
    data_context.enable_progress_bars = data_context.print_on_execution_start = False
    return ray.data.from_arrow([_as_row(item) for item in items])


def _on_actors(
    rows: Any,
    arguments: tuple[Any, ...],
    initial: int,
    most: int,
    cpus: int = 0,
    gpus: float = 0,
    threads: int = 1,
) -> Any:
    import ray.data

    actors = ray.data.ActorPoolStrategy(
        min_size=1,
        initial_size=initial,
        max_size=most,
        max_concurrent_calls_per_actor=threads,
        enable_true_multi_threading=threads > 1,
    )
    return rows.map_batches(
        _Mapper, fn_constructor_args=arguments, compute=actors, num_cpus=cpus, num_gpus=gpus, **ONE_SHARD
    )


def _as_row(value: Any) -> pa.Table:
    """Return one row that holds the pickled value. Large arrays get their own columns, without a copy."""
    large: list[pa.Buffer] = []

    def keep_inside(buffer: pickle.PickleBuffer) -> bool:
        if len(large) == len(ARRAY_COLUMNS) or buffer.raw().nbytes < LARGE_ARRAY_BYTES:
            return True
        large.append(pa.py_buffer(buffer.raw()))
        return False

    pickled = pa.py_buffer(pickle.dumps(value, protocol=5, buffer_callback=keep_inside))
    cells = zip_longest(["pickled", *ARRAY_COLUMNS], [pickled, *large], fillvalue=b"")
    return pa.table(
        {name: arrow.blobs(np.frombuffer(cell, np.uint8), np.array([len(cell)])) for name, cell in cells}
    )


def _from_row(row: pa.Table) -> Any:
    """Return the value. Its large arrays are read-only views of the object store."""
    pickled, *large = (column[0].as_buffer() for column in row.columns)
    return pickle.loads(pickled, buffers=large)


def _results(rows: Any, request: Request) -> Iterator[Any]:
    with closing(_while_nodes_last(rows, request)) as arriving:
        for row in arriving:
            result = _from_row(row)
            if isinstance(result, Failure):
                raise RemoteFailure(result)
            yield result


class _Mapper:
    """Nothing that can fail is in its constructor: Ray would restart the actor, and not report the error."""

    def __init__(
        self,
        function: Callable[[Worker, Any], Any],
        request: Request,
        code_folders: list[str],
        mark: Location,
    ) -> None:
        import ray

        log_to_driver()
        user_code.search(code_folders)
        self.function, self.worker, self.mark = function, Worker(request, ray.get_gpu_ids()), mark

    def __call__(self, batch: pa.Table) -> pa.Table:
        return _as_row(self._result(batch))

    def _result(self, row: pa.Table) -> Any:
        try:
            item = _from_row(row)
            if isinstance(item, Failure):  # of an earlier step
                return item
            check_sees(self.mark)
            return self.function(self.worker, item)
        except Exception as error:
            return Failure.of(error)


def _map_batch(batch: pa.Table, *arguments: Any) -> pa.Table:
    return _Mapper(*arguments)(batch)


def _while_nodes_last(dataset: Any, request: Request) -> Generator[Any, None, None]:
    """Ray Data waits in silence for resources that are gone, so one thread reads it and this one checks."""
    arrived: queue.Queue[Any] = queue.Queue()
    stop = threading.Event()

    def read() -> None:
        try:
            for row in dataset.iter_batches(prefetch_batches=0, **ONE_SHARD):
                if stop.is_set():
                    break
                arrived.put(row)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    try:
        while True:
            try:
                row = arrived.get(timeout=NODE_CHECK_SECONDS)
            except queue.Empty:
                check_still_fits(request)
                continue
            if isinstance(row, Exception):
                raise row
            if row is None:
                reader.join()
                return
            yield row
    finally:
        # A thread that calls Ray after it has shut down ends the process, before the real error is shown.
        # Ray Data has no public way to stop a dataset from another thread.
        stop.set()
        if reader.is_alive() and dataset._current_executor:
            dataset._current_executor.shutdown(force=True)
        reader.join(STOP_SECONDS)
