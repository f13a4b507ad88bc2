"""What each worker of a lane does: take task after task, and tell its own failures from outside ones."""

from __future__ import annotations

import gc
import pickle
import re
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import InputError, RunError, is_out_of_memory
from hiddenprobe.core.storage import Location
from stages.support import devices
from stages.support.resources import Request
from stages.support.shared_root import check_sees
from stages.support.stage import Failure

if TYPE_CHECKING:
    import torch

MEMORY_PAUSE_SECONDS = 5  # for a neighbour to give memory back
# Gloo and CUDA raise a plain RuntimeError when another worker of the team dies, or the card fails.
BROKEN_AROUND = re.compile(r"gloo|NCCL|uncorrectable ECC|busy or unavailable")


def work_through(
    lane: str, queue: Any, request: Request, linger: float, folders: list[str], mark: Location
) -> None:
    import ray
    import torch

    from hiddenprobe.training import distributed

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
    device, unfit, leads = torch.device("cpu"), None, distributed.rank() == 0
    try:
        device = devices.claim_device(request)
        check_sees(mark)
    except (InputError, RunError) as error:
        unfit = replace(Failure.of(error), outside=True)
    unfit = next(filter(None, distributed.all_gather(unfit)), None)

    while task := distributed.all_gather(claim() if leads else None)[0]:
        try_again = False
        try:
            result = unfit or pickle.loads(task)(device)
        except Exception as error:
            result = failure_of(error, device)
            # All workers meet these two together. After any other, some may be left waiting for this one.
            if distributed.world_size() > 1 and not isinstance(error, InputError | RunError):
                tell("note", result)
                raise
            try_again = result.outside and is_out_of_memory(error)
        if try_again:  # the next claim gives the same task, until the queue gives it up
            tell("note", result)
            gc.collect()
            torch.cuda.empty_cache()
            time.sleep(MEMORY_PAUSE_SECONDS)
        elif leads:
            tell("finish", result)


def failure_of(error: Exception, device: torch.device) -> Failure:
    """A lack of memory is the task's own only where no neighbour can have caused it."""
    failure = Failure.of(error)
    if is_out_of_memory(error):
        # The CPU's allocator refuses only what is more than the whole machine has.
        too_large = "DefaultCPUAllocator" in str(error)
        on_gpu = not isinstance(error, MemoryError)
        return replace(failure, outside=not too_large and not (on_gpu and devices.has_gpu_to_itself(device)))
    if not isinstance(error, InputError | RunError) and BROKEN_AROUND.search(str(error)):
        return replace(failure, outside=True)
    return failure
