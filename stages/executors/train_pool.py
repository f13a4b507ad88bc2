"""The pool of Ray Train workers that does all of a run's fits.

A Train run takes many seconds to start, so each one is a worker group that takes task after task from a
queue. Fits keep their own checkpoints, so one that loses a worker goes on from its last epoch.
"""

import os
import re
import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import count
from typing import Any

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import RunError
from hiddenprobe.core.storage import Location
from stages.executors.ray_nodes import check_still_fits
from stages.executors.task_queue import MAX_STARTS, QueuedTask, QueueReport, TaskQueue
from stages.executors.train_worker import work_through_queue
from stages.workers.executor import WATCH_SECONDS, Result
from stages.workers.failures import Failure, RemoteFailure
from stages.workers.resources import Request
from stages.workers.shared_root import write_mark
from stages.workers.worker import Worker

POLL_SECONDS = 0.1
CLOSE_SECONDS = 30  # for the groups to give their workers back; one may still be waiting for a node
MAX_GROUP_FAILURES = 3  # Train runs that may fail, with no task getting further, before the pool does
NAMED_JOBS = 4  # in the name of a Train run, which is also a folder's
TRAIN_ENVIRONMENT = {
    # Waiting for a busy or growing cluster is no failure.
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "86400",
    # Train's own polling would add seconds to every start and end.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    # Fits save their own state, so they have no use for the process that warns of pre-emption.
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
}


class TrainWorkerPool:
    def __init__(self, request: Request, scratch: Location, idle_timeout_s: float = 60) -> None:
        """A group that finds no task for `idle_timeout_s` gives its workers back to the cluster."""
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        for name, value in TRAIN_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        self.request, self.scratch, self.idle_timeout_s = request, scratch, idle_timeout_s
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        queue_class = ray.remote(TaskQueue).options(num_cpus=0, scheduling_strategy=here)
        self.queue = queue_class.remote(request.parallel)
        self.task_numbers = count()
        self.unsent: list[QueuedTask] = []
        self.unfinished: dict[int, Future[Any]] = {}
        self.names: dict[int, str] = {}  # of each task's job
        self.threads: list[threading.Thread] = []  # each waits for one group's Train run
        self.failed_groups: list[tuple[str, Exception]] = []
        self.failures_before_progress = 0
        self.last_watched = 0.0

    def submit(
        self, name: str, task: Callable[[Worker], Result], progress: Callable[[], float] | None, urgent: bool
    ) -> Future[Result]:
        from ray import cloudpickle

        number = next(self.task_numbers)
        # As bytes, so that only a worker has to import what a task refers to.
        self.unsent.append(QueuedTask(number, cloudpickle.dumps(task), progress, urgent))
        self.unfinished[number], self.names[number] = Future(), name
        return self.unfinished[number]

    def wait(self, watch: Callable[[], None]) -> None:
        """Return once some task has ended."""
        while not self._poll():
            if time.monotonic() - self.last_watched > WATCH_SECONDS:
                check_still_fits(self.request)
                watch()
                self.last_watched = time.monotonic()
            time.sleep(POLL_SECONDS)

    def close(self) -> None:
        """End every group. Idle ones are waited for, so that the next stage finds their workers free."""
        import ray

        try:
            if not self.unfinished:
                self.queue.close.remote()
                deadline = time.monotonic() + CLOSE_SECONDS
                for thread in self.threads:
                    thread.join(max(0, deadline - time.monotonic()))
        finally:
            ray.kill(self.queue)

    def _poll(self) -> bool:
        """Exchange tasks and results with the queue. Returns whether any task has ended."""
        import ray

        # Counted first, so that the results of every group that has ended are among those collected.
        live_groups = sum(thread.is_alive() for thread in self.threads)
        new_tasks, self.unsent = self.unsent, []
        lost_groups = [group for group, _ in self.failed_groups]
        report: QueueReport = ray.get(self.queue.update.remote(new_tasks, lost_groups))
        for number in report.running:
            if not self.unfinished[number].running():
                self.unfinished[number].set_running_or_notify_cancel()
        for number, result in report.results.items():
            future = self.unfinished.pop(number)
            if isinstance(result, Failure):
                future.set_exception(RemoteFailure(result))
            else:
                future.set_result(result)
        if report.advanced:
            self.failures_before_progress = len(self.failed_groups)
        self._scale_up(live_groups)
        return bool(report.results)

    def _scale_up(self, live_groups: int) -> None:
        if len(self.failed_groups) - self.failures_before_progress >= MAX_GROUP_FAILURES:
            cause = Failure.of(self.failed_groups[-1][1]).message
            raise RunError(f"Ray Train failed {len(self.failed_groups)} times: {cause}")
        for _ in range(min(self.request.parallel, len(self.unfinished)) - live_groups):
            group = run_name([self.names[number] for number in self.unfinished])
            thread = threading.Thread(target=self._run_group, args=(group, self._trainer(group)), daemon=True)
            self.threads.append(thread)
            thread.start()

    def _run_group(self, group: str, trainer: Any) -> None:
        try:
            trainer.fit()
        except Exception as error:
            self.failed_groups.append((group, error))

    def _trainer(self, group: str) -> Any:
        from ray.train import FailureConfig, RunConfig, ScalingConfig
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        request, scratch = self.request, self.scratch
        code_folders, mark = list(user_code.folders), write_mark(scratch)
        arguments = group, self.queue, request, self.idle_timeout_s, code_folders, mark

        def train_loop() -> None:
            work_through_queue(*arguments)

        gpus = {"GPU": request.gpus} if request.gpus else {}
        configs = {
            "scaling_config": ScalingConfig(
                num_workers=request.workers,
                use_gpu=bool(gpus),
                resources_per_worker={"CPU": request.cpus, **gpus},
            ),
            "run_config": RunConfig(
                name=group,
                storage_path=scratch.path,
                storage_filesystem=scratch.filesystem,
                failure_config=FailureConfig(max_failures=2 * MAX_STARTS, controller_failure_limit=3),
            ),
        }
        if request.workers == 1:  # it needs no process group, and its controller then need not load PyTorch
            return DataParallelTrainer(train_loop, **configs)

        from ray.train.torch import TorchConfig, TorchTrainer
        from torch.distributed import is_nccl_available

        # Gloo runs on every device, a shared GPU included. NCCL is faster, and needs a whole GPU a worker.
        backend = "nccl" if request.gpus == 1 and is_nccl_available() else "gloo"
        return TorchTrainer(train_loop, torch_config=TorchConfig(backend=backend), **configs)


def run_name(jobs: Sequence[str]) -> str:
    """Name a Train run for the jobs that wait for it, as in `train-probegen-seed-0_and-2-more_1a2b`."""
    names = [re.sub(r"[^A-Za-z0-9]+", "-", job)[:40] for job in dict.fromkeys(jobs)]
    if len(names) > NAMED_JOBS:
        names[NAMED_JOBS:] = [f"and-{len(names) - NAMED_JOBS}-more"]
    return "_".join([*names, uuid.uuid4().hex[:8]])
