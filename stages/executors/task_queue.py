"""The queue that lanes take their tasks from. It lives in an actor beside the driver."""

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stages.support.stage import Failure

STARTS = 3  # times in a row that a task is started without getting further, before it is given up


@dataclass
class QueuedTask:
    number: int
    pickled: bytes
    # Reads the share of the task that is done, if it keeps a record.
    progress: Callable[[], float] | None = None
    furthest: float = 0
    starts: int = 0  # since it last got further
    noted: Failure | None = None


class TaskQueue:
    def __init__(self) -> None:
        self.waiting: deque[QueuedTask] = deque()
        self.running: dict[str, QueuedTask] = {}  # by lane
        self.results: dict[int, Any] = {}
        self.advanced = self.closed = False

    def exchange(
        self, tasks: Iterable[QueuedTask], lost: Iterable[str]
    ) -> tuple[list[int], dict[int, Any], bool]:
        """Take new tasks, and those of `lost` lanes.

        Give the running ones, the new results, and whether any task has ended or got further meanwhile.
        """
        self.waiting.extend(tasks)
        self.waiting.extendleft(self.running.pop(lane) for lane in lost if lane in self.running)
        results, advanced = self.results, self.advanced
        self.results, self.advanced = {}, False
        return [task.number for task in self.running.values()], results, advanced

    def claim(self, lane: str) -> Any:
        """The lane's task, which after a restart is the one that it had; or "wait"; or None when closed."""
        while lane in self.running or self.waiting:
            if lane not in self.running:
                self.running[lane] = self.waiting.popleft()
            task = self.running[lane]
            with suppress(OSError):
                if task.progress and (done := task.progress()) > task.furthest:
                    task.furthest, task.starts, task.noted, self.advanced = done, 0, None, True
            task.starts += 1
            if task.starts <= STARTS:
                return task.pickled
            died = f"its worker died {STARTS} times in one epoch: pre-empted, or killed for lack of memory."
            self.finish(lane, task.noted or Failure(died, outside=True))
        return None if self.closed else "wait"

    def note(self, lane: str, failure: Failure) -> None:
        """Remember why a lane is about to start its task again. Its own fault outranks outside ones."""
        if (task := self.running.get(lane)) and (not task.noted or task.noted.outside):
            task.noted = failure

    def finish(self, lane: str, result: Any) -> None:
        self.results[self.running.pop(lane).number] = result
        self.advanced = True

    def close(self) -> None:
        self.closed = True
