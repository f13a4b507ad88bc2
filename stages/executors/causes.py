"""Tell a task's own failures from trouble around it, which is no verdict on its settings."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from hiddenprobe.core.errors import InputError, RunError, is_out_of_memory
from stages.support import devices
from stages.support.failures import Failure

if TYPE_CHECKING:
    import torch

# Gloo and CUDA raise a plain RuntimeError when another worker of the group dies, or the card fails.
BROKEN_AROUND = re.compile(r"gloo|NCCL|uncorrectable ECC|busy or unavailable")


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
