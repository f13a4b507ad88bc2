"""The loop that each Ray Train worker runs: take task after task from the pool's queue."""

import gc
import logging
import pickle
import time
from dataclasses import replace
from typing import Any

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import InputError, RunError, is_out_of_memory
from hiddenprobe.core.storage import Location
from stages.executors.causes import failure_of
from stages.executors.ray_nodes import log_to_driver
from stages.support.failures import Failure
from stages.support.resources import Request
from stages.support.shared_root import check_sees
from stages.support.worker import Worker

logger = logging.getLogger(__name__)
CLAIM_SECONDS = 0.1
MEMORY_PAUSE_SECONDS = 5  # for a neighbour to give memory back


def work_through_queue(
    group: str, queue: Any, request: Request, idle_timeout_s: float, code_folders: list[str], mark: Location
) -> None:
    """Every worker of the `group` runs each task. Rank 0 claims it, and hands in the result."""
    import ray
    import torch

    from hiddenprobe.training import distributed

    def call_queue(method: str, *arguments: Any) -> Any:
        try:
            return ray.get(getattr(queue, method).remote(group, *arguments))
        except ray.exceptions.RayActorError:
            return None  # the driver has given up, and so the group ends

    def claim() -> bytes | None:
        deadline = time.monotonic() + idle_timeout_s
        while (answer := call_queue("claim")) == "wait" and time.monotonic() < deadline:
            time.sleep(CLAIM_SECONDS)
        return answer if isinstance(answer, bytes) else None

    log_to_driver()
    user_code.search(code_folders)
    worker, is_rank_zero = Worker(request, ray.get_gpu_ids()), distributed.rank() == 0
    setup_failure = next(filter(None, distributed.all_gather(_set_up(worker, mark))), None)

    while task := distributed.all_gather(claim() if is_rank_zero else None)[0]:
        try_again = False
        try:
            result = setup_failure or worker.run(pickle.loads(task))
        except Exception as error:
            result = failure_of(error, worker.device)
            # All workers meet these two together. After any other, some may be left waiting for this one.
            if distributed.world_size() > 1 and not isinstance(error, InputError | RunError):
                call_queue("note_failure", result)
                raise
            try_again = result.is_external and is_out_of_memory(error)
        if try_again:  # the next claim gives the same task, until the queue gives it up
            logger.warning("Memory ran out, perhaps through a neighbour. Trying again: %s", result.message)
            call_queue("note_failure", result)
            gc.collect()
            torch.cuda.empty_cache()
            time.sleep(MEMORY_PAUSE_SECONDS)
        elif is_rank_zero:
            call_queue("task_done", result)


def _set_up(worker: Worker, mark: Location) -> Failure | None:
    """Claim the worker's device. Returns why it can do no task, if it cannot."""
    try:
        logger.info("Started a training worker on %s.", worker.device)
        check_sees(mark)
    except (InputError, RunError) as error:
        return replace(Failure.of(error), is_external=True)
    return None
