"""Many fits on Ray Train.

A Train run takes many seconds to start, so each one is a lane whose workers take fit after fit from a
queue. Fits keep their own checkpoints, so one that loses a worker goes on from its last epoch.
"""

from __future__ import annotations

import os
import threading
import time
import uuid
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import RunError
from hiddenprobe.core.storage import Location
from stages.executors.task_queue import STARTS, QueuedTask, TaskQueue
from stages.executors.train_worker import work_through
from stages.support.resources import Request
from stages.support.shared_root import write_mark
from stages.support.stage import Failure

POLL_SECONDS = 0.25
WATCH_SECONDS = 1.0
LANE_FAILURES = 3  # Train runs that may fail, with no task getting further, before the work is given up

# Called in each worker of a lane with its torch.device. What the first returns is kept, and must be small.
Task = Callable[[Any], Any]


class TrainWorkerPool:
    def __init__(self, request: Request, scratch: Location, linger: float = 0) -> None:
        """An idle lane waits `linger` seconds for more work, and then gives its workers back."""
        self.request, self.scratch, self.linger = request, scratch, linger
        self.keys: list[Hashable] = []
        self.unsent: list[QueuedTask] = []
        self.unfinished: set[int] = set()
        self.threads: dict[str, threading.Thread] = {}
        self.forgiven = 0
        self.errors: list[tuple[str, Exception]] = []

    def submit(self, key: Hashable, task: Task, progress: Callable[[], float] | None = None) -> None:
        """Add a task, before `results` or while it is being read.

        `progress` reads the share of it that is done. While that grows, it may lose any number of workers.
        """
        from ray import cloudpickle

        # As bytes, so that only a worker has to import what a task refers to.
        self.unsent.append(QueuedTask(len(self.keys), cloudpickle.dumps(task), progress))
        self.unfinished.add(len(self.keys))
        self.keys.append(key)

    def results(self, watch: Callable[[Any], None]) -> Iterator[tuple[Any, Any]]:
        """Yield each task's key with its result or its Failure. `watch` is often told the running ones."""
        if not self.unfinished:
            return
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        # Waiting for a busy or growing cluster is no failure. Train's own polling would add seconds.
        os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "86400")
        os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
        # Fits save their own state, so they have no use for the process that warns of preemption.
        os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        queue = ray.remote(TaskQueue).options(num_cpus=0, scheduling_strategy=here).remote()
        watched = 0.0
        try:
            while self.unfinished:
                # Counted first, so that the results of every lane that has ended are among those collected.
                alive = sum(thread.is_alive() for thread in self.threads.values())
                sent, self.unsent = self.unsent, []
                lost = [lane for lane, _ in self.errors]
                running, results, advanced = ray.get(queue.exchange.remote(sent, lost))
                self.unfinished -= results.keys()
                self.forgiven = len(self.errors) if advanced else self.forgiven
                self._staff(queue, alive)
                for number, result in results.items():
                    yield self.keys[number], result
                if time.monotonic() - watched > WATCH_SECONDS:
                    self.request.check()
                    for number in running:
                        watch(self.keys[number])
                    watched = time.monotonic()
                time.sleep(0 if results else POLL_SECONDS)
            # Lanes give back their workers before the next stage asks for them. One may still await a node.
            queue.close.remote()
            deadline = time.monotonic() + 30
            for thread in self.threads.values():
                thread.join(max(0, deadline - time.monotonic()))
        finally:
            ray.kill(queue)

    def _staff(self, queue: Any, alive: int) -> None:
        if len(self.errors) - self.forgiven >= LANE_FAILURES:
            raise RunError(
                f"Ray Train failed {len(self.errors)} times: {Failure.of(self.errors[-1][1]).message}"
            )
        for _ in range(min(self.request.parallel, len(self.unfinished)) - alive):
            lane = f"lane-{uuid.uuid4().hex[:8]}"
            arguments = (lane, _trainer(lane, queue, self.request, self.scratch, self.linger))
            self.threads[lane] = threading.Thread(target=self._drive, args=arguments, daemon=True)
            self.threads[lane].start()

    def _drive(self, lane: str, trainer: Any) -> None:
        try:
            trainer.fit()
        except Exception as error:
            self.errors.append((lane, error))


def _trainer(lane: str, queue: Any, request: Request, scratch: Location, linger: float) -> Any:
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    gpus = {"GPU": request.gpus} if request.gpus else {}
    folders, mark = list(user_code.folders), write_mark(scratch)
    loop = lambda: work_through(lane, queue, request, linger, folders, mark)  # noqa: E731
    common = {
        "scaling_config": ScalingConfig(
            num_workers=request.workers,
            use_gpu=bool(gpus),
            resources_per_worker={"CPU": request.cpus, **gpus},
        ),
        "run_config": RunConfig(
            name=lane,
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            failure_config=FailureConfig(max_failures=2 * STARTS, controller_failure_limit=3),
        ),
    }
    if request.workers == 1:  # it needs no process group, and its controller then need not load PyTorch
        return DataParallelTrainer(loop, **common)

    from ray.train.torch import TorchConfig, TorchTrainer
    from torch.distributed import is_nccl_available

    # Gloo runs on every device, a shared GPU included. NCCL is faster, and needs a whole GPU a worker.
    backend = "nccl" if request.gpus == 1 and is_nccl_available() else "gloo"
    return TorchTrainer(loop, torch_config=TorchConfig(backend=backend), **common)
