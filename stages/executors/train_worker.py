"""The loop that each Ray Train worker runs: take task after task from the pool's queue."""

import gc
import logging
import pickle
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import InputError, RunError, describe_error, is_out_of_memory
from hiddenprobe.core.storage import Location
from stages.executors.causes import failure_of
from stages.executors.ray_nodes import log_to_driver
from stages.executors.task_queue import ClaimedTask
from stages.executors.train_reports import reporting
from stages.workers.devices import has_broken_gpu
from stages.workers.failures import Failure
from stages.workers.resources import Request
from stages.workers.shared_root import check_sees
from stages.workers.worker import Worker

logger = logging.getLogger(__name__)
CLAIM_SECONDS = 0.1
MEMORY_PAUSE_SECONDS = 5  # for a neighbour to give memory back

# Calls a method of the queue for this group. It returns None once the driver has given up.
CallQueue = Callable[..., Any]


class Outcome(NamedTuple):
    result: Any  # a Failure if the task failed
    try_again: bool = False


def work_through_queue(
    group: str, queue: Any, request: Request, idle_timeout_s: float, code_folders: list[str], mark: Location
) -> None:
    """Every worker of the `group` runs each task. Rank 0 claims it, and hands in the result."""
    import ray

    from hiddenprobe.training import distributed

    def call_queue(method: str, *arguments: Any) -> Any:
        try:
            return ray.get(getattr(queue, method).remote(group, *arguments))
        except ray.exceptions.RayActorError:
            return None

    log_to_driver()
    user_code.search(code_folders)
    worker = Worker(request, ray.get_gpu_ids())
    setup_failure = next(filter(None, distributed.all_gather(_set_up(worker, mark))), None)
    with reporting() as report:
        worker.report_metrics = report
        if request.side_by_side > 1 and not setup_failure:
            run_side_by_side(worker, call_queue, idle_timeout_s)
        else:
            run_one_by_one(worker, call_queue, idle_timeout_s, setup_failure)


def run_one_by_one(
    worker: Worker, call_queue: CallQueue, idle_timeout_s: float, setup_failure: Failure | None
) -> None:
    from hiddenprobe.training import distributed

    is_rank_zero = distributed.rank() == 0
    while task := distributed.all_gather(
        _wait_for_task(call_queue, idle_timeout_s) if is_rank_zero else None
    )[0]:
        outcome = Outcome(setup_failure) if setup_failure else _attempt(worker, call_queue, task)
        if is_rank_zero:
            _hand_in(call_queue, task.number, outcome)


def run_side_by_side(worker: Worker, call_queue: CallQueue, idle_timeout_s: float) -> None:
    """Take a further task whenever all the running ones are on the fast path, and memory allows."""
    from hiddenprobe.training.side_by_side import SideBySide

    running: dict[Future[Outcome], int] = {}
    with SideBySide(worker.device, worker.request.side_by_side, worker.request.gpus) as fits:
        while True:
            if running:
                task = call_queue("claim", list(running.values())) if fits.has_room() else "wait"
            else:
                task = _wait_for_task(call_queue, idle_timeout_s)
            if task is None:
                return
            if isinstance(task, ClaimedTask):
                running[fits.start(partial(_attempt, worker, call_queue, task))] = task.number
            for future in wait(running, CLAIM_SECONDS, FIRST_COMPLETED).done:
                _hand_in(call_queue, running.pop(future), future.result())


def _wait_for_task(call_queue: CallQueue, idle_timeout_s: float) -> ClaimedTask | None:
    deadline = time.monotonic() + idle_timeout_s
    while (answer := call_queue("claim")) == "wait" and time.monotonic() < deadline:
        time.sleep(CLAIM_SECONDS)
    return answer if isinstance(answer, ClaimedTask) else None


def _attempt(worker: Worker, call_queue: CallQueue, task: ClaimedTask) -> Outcome:
    import torch

    from hiddenprobe.training import distributed, side_by_side

    worker.gpu_fault = task.gpu_fault
    try:
        return Outcome(worker.run(pickle.loads(task.pickled)))
    except Exception as error:
        failure, lacks_memory = failure_of(error, worker.device), is_out_of_memory(error)
        if has_broken_gpu(worker.device):  # only a new process gets a working CUDA context
            call_queue("note_gpu_fault", describe_error(error))
            call_queue("note_failure", task.number, replace(failure, is_external=True))
            raise
        # All workers of a group meet these two together. After any other, some may be left waiting.
        if distributed.world_size() > 1 and not isinstance(error, InputError | RunError):
            call_queue("note_failure", task.number, failure)
            raise
    if lacks_memory and side_by_side.has_company():
        logger.warning("Memory ran out beside other fits. This one will run again alone.")
        return Outcome(replace(failure, is_external=True), try_again=True)
    if lacks_memory and failure.is_external:
        logger.warning("Memory ran out, perhaps through a neighbour. Trying again: %s", failure.message)
        gc.collect()
        torch.cuda.empty_cache()
        time.sleep(MEMORY_PAUSE_SECONDS)
        return Outcome(failure, try_again=True)
    return Outcome(failure)


def _hand_in(call_queue: CallQueue, number: int, outcome: Outcome) -> None:
    """After `note_failure` a claim gives the same task again, until the queue gives it up."""
    call_queue("note_failure" if outcome.try_again else "task_done", number, outcome.result)


def _set_up(worker: Worker, mark: Location) -> Failure | None:
    """Claim the worker's device. Returns why it can do no task, if it cannot."""
    try:
        logger.info("Started a training worker on %s.", worker.device)
        check_sees(mark)
    except (InputError, RunError) as error:
        return replace(Failure.of(error), is_external=True)
    return None
