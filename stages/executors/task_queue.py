"""The queue that a pool's worker groups take their tasks from. It lives in an actor beside the driver."""

import heapq
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from stages.support.failures import Failure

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


class TaskQueue:
    def __init__(self) -> None:
        self.waiting: list[QueuedTask] = []  # a heap
        self.running: dict[str, QueuedTask] = {}  # by worker group
        self.results: dict[int, Any] = {}
        self.advanced = self.closed = False

    # Called by the driver

    def update(self, new_tasks: Iterable[QueuedTask], lost_groups: Iterable[str]) -> QueueReport:
        """Add tasks, put back those that lost groups were running, and report what has happened."""
        orphans = [self.running.pop(group) for group in lost_groups if group in self.running]
        for task in (*new_tasks, *orphans):
            heapq.heappush(self.waiting, task)
        report = QueueReport([task.number for task in self.running.values()], self.results, self.advanced)
        self.results, self.advanced = {}, False
        return report

    def close(self) -> None:
        self.closed = True

    # Called by the worker groups

    def claim(self, group: str) -> bytes | Literal["wait", "closed"]:
        """Return the group's next task. After a restart that is the one that it had."""
        while not self.closed and (group in self.running or self.waiting):
            if group not in self.running:
                self.running[group] = heapq.heappop(self.waiting)
            task = self.running[group]
            with suppress(OSError):
                if task.progress and (done := task.progress()) > task.furthest:
                    task.furthest, task.starts, task.last_failure = done, 0, None
                    self.advanced = True
            task.starts += 1
            if task.starts <= MAX_STARTS:
                return task.pickled
            died = (
                f"its worker died {MAX_STARTS} times in one epoch: pre-empted, or killed for lack of memory."
            )
            self.task_done(group, task.last_failure or Failure(died, is_external=True))
        return "closed" if self.closed else "wait"

    def note_failure(self, group: str, failure: Failure) -> None:
        """Remember why a group is about to start its task again. The task's own fault outranks others."""
        task = self.running.get(group)
        if task and (not task.last_failure or task.last_failure.is_external):
            task.last_failure = failure

    def task_done(self, group: str, result: Any) -> None:
        self.results[self.running.pop(group).number] = result
        self.advanced = True
