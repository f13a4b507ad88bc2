"""Run shards on Ray Data, and fits on one pool of Ray Train workers that lasts the whole run."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from hiddenprobe.core.storage import Location
from stages.executors.ray_data import map_on_ray_data, stream_on_ray_data
from stages.executors.ray_nodes import live_nodes
from stages.executors.train_pool import TrainWorkerPool
from stages.workers.executor import Executor, Item, Result, StreamSteps, stream_on_threads
from stages.workers.resources import Request, Resources
from stages.workers.worker import Worker

TASKS_PER_WORKER = 4  # for a stream on the pool: more even out the work, and fewer overlap better


class RayExecutor(Executor):
    """The process must already be connected to Ray."""

    def __init__(self, resources: Resources, scratch: Location) -> None:
        self.resources, self.scratch = resources, scratch
        self.pool: TrainWorkerPool | None = None

    def request(self, section: str) -> Request:
        if section == "train" and self.pool:
            return self.pool.request
        return self.resources.request(section, live_nodes())

    def map(
        self, function: Callable[[Worker, Item], Result], items: Sequence[Item], request: Request
    ) -> Iterator[Result]:
        self.release_workers()
        return map_on_ray_data(function, items, request, self.scratch)

    def stream(self, steps: StreamSteps, items: Sequence[Any], request: Request) -> Iterator[Any]:
        # The pool's workers may hold the whole cluster. So they do this work too, or else they make way.
        if self.pool and self.pool.request.has_same_workers(request):
            return self._stream_on_pool(steps, items, request)
        self.release_workers()
        return stream_on_ray_data(steps, items, request, self.scratch)

    def submit(
        self,
        name: str,
        task: Callable[[Worker], Result],
        progress: Callable[[], float] | None = None,
        urgent: bool = False,
    ) -> Future[Result]:
        self.pool = self.pool or TrainWorkerPool(self.request("train"), self.scratch)
        return self.pool.submit(name, task, progress, urgent)

    def wait(self, watch: Callable[[], None]) -> None:
        assert self.pool, "nothing has been submitted"
        self.pool.wait(watch)

    def release_workers(self) -> None:
        if self.pool:
            pool, self.pool = self.pool, None
            pool.close()

    def _stream_on_pool(self, steps: StreamSteps, items: Sequence[Any], request: Request) -> Iterator[Any]:
        tasks = min(len(items), TASKS_PER_WORKER * request.parallel)
        futures = {
            self.submit("trace", partial(_stream, steps, items[first::tasks])) for first in range(tasks)
        }
        while futures:
            self.wait(lambda: None)
            done = {future for future in futures if future.done()}
            futures -= done
            yield from (result for future in done for result in future.result())


def _stream(steps: StreamSteps, items: Sequence[Any], worker: Worker) -> list[Any]:
    return list(stream_on_threads(steps, items, worker))
