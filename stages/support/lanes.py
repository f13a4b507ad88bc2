"""Many fits on Ray Train.

A Train run takes many seconds to start, so each one is a lane whose workers take fit after fit from a
queue. Fits keep their own checkpoints, so one that loses a worker goes on from its last epoch.
"""

from __future__ import annotations

import os
import pickle
import threading
import time
import uuid
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from hiddenprobe import user_code
from hiddenprobe.errors import InputError, RunError
from hiddenprobe.storage import Location
from stages.support.contract import Failure
from stages.support.devices import claim_device
from stages.support.resources import Request
from stages.support.task_queue import STARTS, TaskQueue

POLL_SECONDS = 0.25
WATCH_SECONDS = 1.0
LANE_FAILURES = 3  # Train runs that may fail, with no task ending meanwhile, before the work is given up

# Called in each worker of a lane with its torch.device. What the first returns is kept, and must be small.
Task = Callable[[Any], Any]


class Lanes:
    def __init__(self, request: Request, scratch: Location, linger: float = 0) -> None:
        """An idle lane waits `linger` seconds for more work, and then gives its workers back."""
        self.request, self.scratch, self.linger = request, scratch, linger
        self.keys: list[Hashable] = []
        self.unsent: list[tuple[int, bytes]] = []
        self.unfinished: set[int] = set()
        self.threads: dict[str, threading.Thread] = {}
        self.forgiven = 0
        self.errors: list[tuple[str, Exception]] = []

    def submit(self, key: Hashable, task: Task) -> None:
        """Add a task, before `results` or while it is being read."""
        from ray import cloudpickle

        # As bytes, so that only a worker has to import what a task refers to.
        self.unsent.append((len(self.keys), cloudpickle.dumps(task)))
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
                running, results = ray.get(queue.exchange.remote(sent, [lane for lane, _ in self.errors]))
                self.unfinished -= results.keys()
                self.forgiven = len(self.errors) if results else self.forgiven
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
    folders = list(user_code.folders)
    loop = lambda: _work_through(lane, queue, request, linger, folders)  # noqa: E731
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


def _work_through(lane: str, queue: Any, request: Request, linger: float, folders: list[str]) -> None:
    import ray

    from hiddenprobe.training import team

    def tell(method: str, *arguments: Any) -> Any:
        try:
            return ray.get(getattr(queue, method).remote(lane, *arguments))
        except ray.exceptions.RayActorError:
            return None  # the driver has given up, and so the lane ends

    def claim() -> bytes | None:
        deadline = time.monotonic() + linger
        while (answer := tell("claim")) == "wait" and time.monotonic() < deadline:
            time.sleep(0.1)
        return answer if isinstance(answer, bytes) else None

    user_code.search(folders)
    device, leads = claim_device(request), team.rank() == 0
    while task := team.gather(claim() if leads else None)[0]:
        try:
            result = pickle.loads(task)(device)
        except Exception as error:
            result = Failure.of(error)
            # All workers meet these two together. After any other, some may be left waiting for this one.
            if team.size() > 1 and not isinstance(error, InputError | RunError):
                tell("note", result)
                raise
        if leads:
            tell("finish", result)
