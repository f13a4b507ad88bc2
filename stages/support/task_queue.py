"""The queue that lanes take their tasks from. It lives in an actor beside the driver."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

from stages.support.contract import Failure

STARTS = 3  # times that a task is started before the deaths of its workers count as its own failure


class TaskQueue:
    def __init__(self) -> None:
        self.waiting: deque[tuple[int, Any]] = deque()
        self.running: dict[str, tuple[int, Any]] = {}  # by lane
        self.starts: Counter[int] = Counter()
        self.noted: dict[int, Failure] = {}
        self.results: dict[int, Any] = {}
        self.closed = False

    def exchange(
        self, tasks: Iterable[tuple[int, Any]], lost: Iterable[str]
    ) -> tuple[list[int], dict[int, Any]]:
        """Take new tasks, and those of `lost` lanes. Give the running ones, and the new results."""
        self.waiting.extend(tasks)
        self.waiting.extendleft(self.running.pop(lane) for lane in lost if lane in self.running)
        results, self.results = self.results, {}
        return [number for number, _ in self.running.values()], results

    def claim(self, lane: str) -> Any:
        """The lane's task, which after a restart is the one that it had; or "wait"; or None when closed."""
        while lane in self.running or self.waiting:
            if lane not in self.running:
                self.running[lane] = self.waiting.popleft()
            number, task = self.running[lane]
            self.starts[number] += 1
            if self.starts[number] <= STARTS:
                return task
            died = Failure(f"its worker died {STARTS} times, perhaps for lack of memory.")
            self.finish(lane, self.noted.get(number, died))
        return None if self.closed else "wait"

    def note(self, lane: str, failure: Failure) -> None:
        """Remember why a lane is about to restart."""
        if lane in self.running:
            self.noted.setdefault(self.running[lane][0], failure)

    def finish(self, lane: str, result: Any) -> None:
        self.results[self.running.pop(lane)[0]] = result

    def close(self) -> None:
        self.closed = True
