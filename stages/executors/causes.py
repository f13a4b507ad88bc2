"""Tell a task's own failures from external ones, which say nothing about its settings."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from hiddenprobe.core.errors import InputError, RunError, is_out_of_memory
from stages.workers import devices
from stages.workers.failures import Failure

if TYPE_CHECKING:
    import torch

# Gloo and CUDA raise a plain RuntimeError when another worker of the group dies, or the card fails.
EXTERNAL_ERRORS = re.compile(r"gloo|NCCL|uncorrectable ECC|busy or unavailable")


def failure_of(error: Exception, device: torch.device) -> Failure:
    """Describe `error`. A lack of memory is external unless no other process can have caused it."""
    failure = Failure.of(error)
    if is_out_of_memory(error):
        # The CPU's allocator refuses only what is more than the whole machine has.
        too_large = "DefaultCPUAllocator" in str(error)
        on_gpu = not isinstance(error, MemoryError)
        is_own_fault = too_large or (on_gpu and devices.has_gpu_to_itself(device))
        return replace(failure, is_external=not is_own_fault)
    if not isinstance(error, InputError | RunError) and EXTERNAL_ERRORS.search(str(error)):
        return replace(failure, is_external=True)
    return failure
