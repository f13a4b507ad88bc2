"""The interface between the stages and whatever runs their work: this process, or a Ray cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from stages.workers.resources import Request
from stages.workers.worker import Worker

Item = TypeVar("Item")
Result = TypeVar("Result")
WATCH_SECONDS = 1.0


class StreamSteps(NamedTuple):
    """What is done to each shard. A step takes what the one before returned, which may be large."""

    read: Callable[[Worker, Any], Any]
    compute: Callable[[Worker, Any], Any]  # the only one that may use the worker's device
    write: Callable[[Worker, Any], Any]


class Executor(ABC):
    """Runs shards and fits. It decides where and when they run, and never what they compute.

    Functions and their results may be pickled, and results must be small: data passes through files.
    """

    @abstractmethod
    def request(self, section: str) -> Request:
        """Return what a worker gets under a section of `resources`, such as "trace".

        Raises:
            InputError: If these machines can never meet that section.
        """

    @abstractmethod
    def map(
        self, function: Callable[[Worker, Item], Result], items: Sequence[Item], request: Request
    ) -> Iterator[Result]:
        """Call `function` on every item, and yield the results in any order.

        Args:
            function: It is called again if its worker dies.
            items: The shards of one job.
            request: The size and number of the workers.

        Raises:
            RemoteFailure: For the first call that raised.
        """

    @abstractmethod
    def stream(self, steps: StreamSteps, items: Sequence[Any], request: Request) -> Iterator[Any]:
        """Pass every item through the steps, which overlap, and yield what `write` returns in any order.

        Args:
            steps: Any of them is called again if its worker dies.
            items: The shards of one job.
            request: The size and number of the workers that `compute`.

        Raises:
            RemoteFailure: For the first call that raised.
        """

    @abstractmethod
    def submit(
        self,
        name: str,
        task: Callable[[Worker], Result],
        progress: Callable[[], float] | None = None,
        urgent: bool = False,
    ) -> Future[Result]:
        """Queue a task for the run's pool of "train" workers. Only `wait` advances the future.

        Args:
            name: Its job's, which a dashboard shows.
            task: It is called in every worker of one group, and rank 0's result is kept.
            progress: Reads the fraction that is done. While that grows, lost workers are replaced.
            urgent: Whether it goes before all the tasks that are not.

        Returns:
            A future whose exception, if any, is a RemoteFailure.
        """

    @abstractmethod
    def wait(self, watch: Callable[[], None]) -> None:
        """Return once some submitted task has ended.

        Args:
            watch: Is called about every WATCH_SECONDS meanwhile.

        Raises:
            RunError: If the pool itself has failed.
        """

    @abstractmethod
    def release_workers(self) -> None:
        """Give up the pool's workers, and the data that they hold. A later `submit` starts new ones."""


def apply_to(function: Callable[[Worker, Item], Result], item: Item, worker: Worker) -> Result:
    """One call of a `map`'s function, in the form of a task."""
    return function(worker, item)


def stream_on_threads(steps: StreamSteps, items: Sequence[Any], worker: Worker) -> Generator[Any, None, None]:
    """`Executor.stream` in one process: one item is computed while its neighbours are read and written."""
    with ThreadPoolExecutor(2) as threads:
        reading, writing = threads.submit(steps.read, worker, items[0]), None
        for next_index in range(1, len(items) + 1):
            data = reading.result()
            if next_index < len(items):
                reading = threads.submit(steps.read, worker, items[next_index])
            computed = steps.compute(worker, data)
            if writing:
                yield writing.result()
            writing = threads.submit(steps.write, worker, computed)
        assert writing
        yield writing.result()
