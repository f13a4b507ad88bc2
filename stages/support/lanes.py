"""Many fits on Ray Train.

A Train run takes many seconds to start, so each one is a lane whose worker takes fit after fit from a
queue. Fits keep their own checkpoints, so one that loses its worker goes on from its last epoch.
"""

from __future__ import annotations

import os
import threading
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from hiddenprobe.storage import Location
from stages.support.contract import Failure
from stages.support.devices import claim_device
from stages.support.resources import Request

STARTS = 3  # times that a task is started before the deaths of its workers count as its own failure
POLL_SECONDS = 0.5

# Called in a Train worker with its torch.device. What it returns must be small.
Task = Callable[[Any], Any]


class _Queue:
    def __init__(self, tasks: int) -> None:
        self.waiting = deque(range(tasks))
        self.running: dict[int, int] = {}  # by lane
        self.starts: Counter[int] = Counter()
        self.results: dict[int, Any] = {}

    def claim(self, lane: int) -> int | None:
        """The lane's next task, which after a restart is the one that it had."""
        if lane in self.running and self.starts[self.running[lane]] >= STARTS:
            self.finish(lane, Failure(f"its worker died {STARTS} times, perhaps for lack of memory."))
        if lane not in self.running:
            if not self.waiting:
                return None
            self.running[lane] = self.waiting.popleft()
        self.starts[self.running[lane]] += 1
        return self.running[lane]

    def finish(self, lane: int, result: Any) -> None:
        self.results[self.running.pop(lane)] = result

    def collect(self) -> tuple[list[int], dict[int, Any]]:
        """The running tasks, and the results since the last call."""
        results, self.results = self.results, {}
        return list(self.running.values()), results


def run_tasks(
    tasks: Sequence[Task], request: Request, scratch: Location, watch: Callable[[int], None]
) -> Iterator[tuple[int, Any]]:
    """Yield each task's index with its result, or a Failure. `watch` is called often for each running one."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Waiting for a busy or growing cluster is no failure. Train's own polling would add seconds to a lane.
    os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "86400")
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    # Fits save their own state, so they have no use for the process that warns of preemption.
    os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    queue = ray.remote(_Queue).options(num_cpus=0, scheduling_strategy=here).remote(len(tasks))
    errors: list[Exception] = []

    def drive(trainer: Any) -> None:
        try:
            trainer.fit()
        except Exception as error:
            errors.append(error)

    trainers = [
        _trainer(lane, tasks, queue, request, scratch) for lane in range(min(request.parallel, len(tasks)))
    ]
    lanes = [threading.Thread(target=drive, args=(trainer,), daemon=True) for trainer in trainers]
    for lane in lanes:
        lane.start()
    unfinished = set(range(len(tasks)))
    try:
        while unfinished:
            alive = any(lane.is_alive() for lane in lanes)
            running, results = ray.get(queue.collect.remote())
            unfinished -= results.keys()
            yield from results.items()
            for index in running:
                watch(index)
            if not alive:
                break
            time.sleep(POLL_SECONDS)
        for index in sorted(unfinished):
            yield index, Failure.of(errors[0])
        # Lanes give back their workers before the next stage asks for them. One may still await a node.
        deadline = time.monotonic() + 30
        for lane in lanes:
            lane.join(max(0, deadline - time.monotonic()))
    finally:
        ray.kill(queue)


def _trainer(lane: int, tasks: Sequence[Task], queue: Any, request: Request, scratch: Location) -> Any:
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchConfig, TorchTrainer

    gpus = {"GPU": request.gpus} if request.gpus else {}
    return TorchTrainer(
        lambda: _work_through(lane, tasks, queue, request),
        # Gloo starts on every device, including a GPU that Ray counts and PyTorch cannot use.
        torch_config=TorchConfig(backend="gloo"),
        scaling_config=ScalingConfig(
            num_workers=1, use_gpu=bool(gpus), resources_per_worker={"CPU": request.cpus, **gpus}
        ),
        run_config=RunConfig(
            name=f"lane-{uuid.uuid4().hex[:8]}",
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            failure_config=FailureConfig(max_failures=3 * STARTS, controller_failure_limit=3),
        ),
    )


def _work_through(lane: int, tasks: Sequence[Task], queue: Any, request: Request) -> None:
    import ray

    device = claim_device(request)
    while (index := ray.get(queue.claim.remote(lane))) is not None:
        try:
            result = tasks[index](device)
        except Exception as error:
            result = Failure.of(error)
        ray.get(queue.finish.remote(lane, result))
