"""Run every shard and fit in this process, one after another: for debugging, and for small zoos."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import joblib
import torch

from hiddenprobe.core.errors import InputError
from stages.executors.causes import failure_of
from stages.workers import devices
from stages.workers.executor import (
    WATCH_SECONDS,
    Executor,
    Item,
    Result,
    StreamSteps,
    apply_to,
    stream_on_threads,
)
from stages.workers.failures import RemoteFailure
from stages.workers.resources import WAIT_ADVICE, Machine, Request, Resources
from stages.workers.worker import Worker

Queued = tuple[Callable[[Worker], Any], Future[Any]]


class InlineExecutor(Executor):
    """A task gets as many threads as an embedded Ray cluster's worker, and so gives the same numbers."""

    def __init__(self, resources: Resources) -> None:
        self.resources = resources.model_copy(update={"wait_for_autoscaling": False})
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        self.machine = Machine(joblib.cpu_count(), torch.cuda.device_count(), memory / 2)
        self.urgent_tasks: deque[Queued] = deque()
        self.other_tasks: deque[Queued] = deque()
        self.worker: Worker | None = None

    def request(self, section: str) -> Request:
        if section == "train" and self.resources.train.workers > 1:
            raise InputError("resources.train.workers: several workers for one fit need --executor ray.")
        try:
            return replace(self.resources.request(section, [self.machine]), parallel=1)
        except InputError as error:
            message = str(error).replace(WAIT_ADVICE, "Ask for less, or use --executor ray.")
            raise InputError(message) from None

    def map(
        self, function: Callable[[Worker, Item], Result], items: Sequence[Item], request: Request
    ) -> Iterator[Result]:
        worker = _new_worker(request)
        for item in items:
            yield _run(worker, partial(apply_to, function, item))

    def stream(self, steps: StreamSteps, items: Sequence[Any], request: Request) -> Iterator[Any]:
        worker = _new_worker(request)
        with closing(stream_on_threads(steps, items, worker)) as results:
            for _ in items:
                with _as_worker(worker):
                    result = next(results)
                yield result

    def submit(
        self,
        name: str,
        task: Callable[[Worker], Result],
        progress: Callable[[], float] | None = None,
        urgent: bool = False,
    ) -> Future[Result]:
        future: Future[Result] = Future()
        (self.urgent_tasks if urgent else self.other_tasks).append((task, future))
        return future

    def wait(self, watch: Callable[[], None]) -> None:
        task, future = (self.urgent_tasks or self.other_tasks).popleft()
        self.worker = self.worker or _new_worker(self.request("train"))
        future.set_running_or_notify_cancel()
        try:
            with _calling_meanwhile(watch):
                result = _run(self.worker, task)
        except RemoteFailure as error:
            future.set_exception(RemoteFailure(error.failure))  # without the frames, which hold a model
        else:
            future.set_result(result)

    def release_workers(self) -> None:
        self.worker = None


def _new_worker(request: Request) -> Worker:
    return Worker(request, [torch.cuda.current_device()] if request.gpus else [])


def _run(worker: Worker, task: Callable[[Worker], Result]) -> Result:
    with _as_worker(worker):
        return worker.run(task)


@contextmanager
def _as_worker(worker: Worker) -> Iterator[None]:
    """Compute with the worker's threads, and fail as a remote one does."""
    threads = torch.get_num_threads()
    devices.use_cpus(worker.request.cpus)
    try:
        yield
    except Exception as error:
        device = torch.device("cuda" if worker.request.gpus else "cpu")
        raise RemoteFailure(failure_of(error, device)) from error
    finally:
        torch.set_num_threads(threads)


@contextmanager
def _calling_meanwhile(watch: Callable[[], None]) -> Iterator[None]:
    """The task keeps the main thread, where a debugger and Ctrl-C reach it."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(WATCH_SECONDS):
            watch()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
