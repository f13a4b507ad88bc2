"""Map a function over shards on Ray Data, with a row for each shard."""

import pickle
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import takewhile
from typing import Any

import pyarrow as pa

from hiddenprobe.core import user_code
from hiddenprobe.core.storage import Location
from stages.executors.ray_nodes import check_still_fits, log_to_driver
from stages.support.executor import Item, Result
from stages.support.failures import Failure, RemoteFailure
from stages.support.resources import Request
from stages.support.shared_root import check_sees, write_mark
from stages.support.worker import Worker

NODE_CHECK_SECONDS = 2
STOP_SECONDS = 10


def map_on_ray_data(
    function: Callable[[Worker, Item], Result],
    items: Sequence[Item],
    request: Request,
    stateful: bool,
    scratch: Location,
) -> Iterator[Result]:
    """`Executor.map`, on a pool of actors if the function is `stateful`, and otherwise on tasks."""
    import ray.data

    data_context = ray.data.DataContext.get_current()
    data_context.enable_progress_bars = data_context.print_on_execution_start = False
    rows = ray.data.from_items(
        [{"item": pickle.dumps(item)} for item in items], override_num_blocks=len(items)
    )
    size = min(request.parallel, len(items))
    arguments = function, request, list(user_code.folders), write_mark(scratch)
    options: dict[str, Any] = {"batch_size": 1, "batch_format": "pyarrow", "num_cpus": request.cpus}
    if stateful:
        actors = ray.data.ActorPoolStrategy(min_size=1, initial_size=size, max_size=size)
        rows = rows.map_batches(
            _Mapper, fn_constructor_args=arguments, compute=actors, num_gpus=request.gpus, **options
        )
    else:
        rows = rows.map_batches(
            _map_batch, fn_args=arguments, compute=ray.data.TaskPoolStrategy(size=size), **options
        )
    with closing(_while_nodes_last(rows, request)) as results:
        for row in results:
            result = pickle.loads(row["result"])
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
        return pa.table({"result": [pickle.dumps(self._result(item)) for item in batch["item"].to_pylist()]})

    def _result(self, pickled_item: bytes) -> Any:
        try:
            check_sees(self.mark)
            return self.function(self.worker, pickle.loads(pickled_item))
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
            for row in takewhile(lambda _: not stop.is_set(), dataset.iter_rows()):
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
