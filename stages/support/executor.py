"""The interface between the stages and whatever runs their work: this process, or a Ray cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from stages.support.resources import Request
from stages.support.worker import Worker

Item = TypeVar("Item")
Result = TypeVar("Result")
WATCH_SECONDS = 1.0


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
        self,
        function: Callable[[Worker, Item], Result],
        items: Sequence[Item],
        request: Request,
        stateful: bool,
    ) -> Iterator[Result]:
        """Call `function` on every item, and yield the results in any order.

        Args:
            function: It is called again if its worker dies.
            items: The shards of one job.
            request: The size and number of the workers.
            stateful: Whether `function` uses the worker's device, or keeps state that is costly to set up.

        Raises:
            RemoteFailure: For the first call that raised.
        """

    @abstractmethod
    def submit(
        self,
        task: Callable[[Worker], Result],
        progress: Callable[[], float] | None = None,
        urgent: bool = False,
    ) -> Future[Result]:
        """Queue a task for the run's pool of "train" workers. Only `wait` advances the future.

        Args:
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
