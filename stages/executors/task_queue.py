"""The queue that a pool's worker groups take their tasks from. It lives in an actor beside the driver."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from stages.workers.failures import Failure

MAX_STARTS = 3  # times in a row that a task is started without getting further, before it is given up


@dataclass
class QueuedTask:
    number: int
    pickled: bytes
    progress: Callable[[], float] | None = None  # reads the fraction of it that is done
    urgent: bool = False
    furthest: float = 0
    starts: int = 0  # since it last got further
    last_failure: Failure | None = None

    def __lt__(self, other: "QueuedTask") -> bool:
        return (not self.urgent, self.number) < (not other.urgent, other.number)


class QueueReport(NamedTuple):
    running: list[int]  # the tasks' numbers
    results: dict[int, Any]  # of the tasks that ended since the last report; a Failure for one that failed
    advanced: bool  # whether any task ended or got further since then


class ClaimedTask(NamedTuple):
    number: int
    pickled: bytes
    gpu_fault: str | None  # what has crashed a GPU in this run, if anything has


class TaskQueue:
    def __init__(self, groups: int = 1) -> None:
        """`groups` is how many worker groups the tasks are to be spread over."""
        self.groups = groups
        self.waiting: list[QueuedTask] = []  # a heap
        self.running: dict[str, dict[int, QueuedTask]] = defaultdict(dict)  # by worker group, then by number
        self.results: dict[int, Any] = {}
        self.advanced = self.closed = False
        self.gpu_fault: str | None = None

    # Called by the driver

    def update(self, new_tasks: Iterable[QueuedTask], lost_groups: Iterable[str]) -> QueueReport:
        """Add tasks, put back those that lost groups were running, and report what has happened."""
        orphans = [task for group in lost_groups for task in self.running.pop(group, {}).values()]
        for task in (*new_tasks, *orphans):
            heapq.heappush(self.waiting, task)
        running = [number for tasks in self.running.values() for number in tasks]
        report = QueueReport(running, self.results, self.advanced)
        self.results, self.advanced = {}, False
        return report

    def close(self) -> None:
        self.closed = True

    # Called by the worker groups

    def claim(self, group: str, at_work: Collection[int] = ()) -> ClaimedTask | Literal["wait", "closed"]:
        """Return the group's next task, given the numbers of those that it is running.

        A task that the group took and is not running was cut short. It comes first, and runs alone, so that
        it neither harms others nor is blamed for them.
        """
        tasks = self.running[group]
        if at_work and not self._may_add_to(tasks, at_work):
            return "wait"
        while not self.closed and (tasks.keys() - at_work or self.waiting):
            if not tasks.keys() - at_work:
                task = heapq.heappop(self.waiting)
                tasks[task.number] = task
            task = tasks[min(tasks.keys() - at_work)]
            with suppress(OSError):
                if task.progress and (done := task.progress()) > task.furthest:
                    task.furthest, task.starts, task.last_failure = done, 0, None
                    self.advanced = True
            task.starts += 1
            if task.starts <= MAX_STARTS:
                return ClaimedTask(task.number, task.pickled, self.gpu_fault)
            died = (
                f"its worker died {MAX_STARTS} times in one epoch: pre-empted, or killed for lack of memory."
            )
            self.task_done(group, task.number, task.last_failure or Failure(died, is_external=True))
        return "closed" if self.closed else "wait"

    def note_failure(self, group: str, number: int, failure: Failure) -> None:
        """Remember why a group is about to start a task again. The task's own fault outranks others."""
        task = self.running[group].get(number)
        if task and (not task.last_failure or task.last_failure.is_external):
            task.last_failure = failure

    def note_gpu_fault(self, group: str, message: str) -> None:
        """Keep all later tasks off the fast path, in case it is what crashed the GPU."""
        self.gpu_fault = message

    def task_done(self, group: str, number: int, result: Any) -> None:
        del self.running[group][number]
        self.results[number], self.advanced = result, True

    def _may_add_to(self, tasks: dict[int, QueuedTask], at_work: Collection[int]) -> bool:
        """Return whether a busy group may take one more: no task is a retry, and it has under its share."""
        if not self.waiting or self.waiting[0].starts or len(tasks) > len(at_work):
            return False
        total = len(self.waiting) + sum(map(len, self.running.values()))
        return all(task.starts == 1 for task in tasks.values()) and len(tasks) < total / self.groups
