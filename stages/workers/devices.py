"""The device of a worker."""

from __future__ import annotations

import ctypes
import platform
import socket
from typing import TYPE_CHECKING

from hiddenprobe.core.errors import RunError
from stages.workers.resources import CPU_FALLBACK, Request

if TYPE_CHECKING:
    import torch


M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
CONTEXT_BYTES = 2**30


def use_cpus(count: int) -> None:
    import torch

    torch.set_num_threads(count)
    if platform.libc_ver()[0] == "glibc":
        # By default it hands a step's tensors back to the kernel, and the next step faults them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(M_TRIM_THRESHOLD, 256 * 2**20)


def gpu_fault() -> str | None:
    """Return why this worker cannot use its GPU, and what to do about it; None if it can."""
    from hiddenprobe.core.devices import cuda_fault

    if fault := cuda_fault():
        return (
            f"Ray gave a worker on {socket.gethostname()} a GPU, but {fault}. To run on CPUs, set "
            f"resources.build.gpus, resources.trace.gpus and resources.train.gpus to 0, or the variable "
            f"{CPU_FALLBACK} to 1."
        )
    return None


def has_gpu_to_itself(device: torch.device) -> bool:
    """Whether no other process holds memory on the card, beyond what this one's CUDA context may take."""
    import torch

    if device.type != "cuda":
        return False
    try:
        free, total = torch.cuda.mem_get_info(device)
    except RuntimeError:  # not even a context fits
        return False
    return total - free - torch.cuda.memory_reserved(device) < CONTEXT_BYTES


def has_broken_gpu(device: torch.device) -> bool:
    """Whether a fault, such as an illegal address, has left CUDA unusable in this process."""
    import torch

    if device.type != "cuda":
        return False
    try:
        torch.cuda.current_stream(device).synchronize()
    except RuntimeError:
        return True
    return False


def claim_device(request: Request) -> torch.device:
    """Set this worker's threads, and return its GPU if it was given one, or else the CPU."""
    import torch

    use_cpus(request.cpus)
    fault = gpu_fault() if request.gpus else None
    if fault and not request.cpu_fallback:
        raise RunError(fault)
    if fault or not request.gpus:
        return torch.device("cpu")
    if request.workers > 1:  # a group's workers see each other's GPUs
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    return torch.device("cuda", torch.cuda.current_device())


def data_budget(request: Request, device: torch.device) -> float:
    """Return the bytes that a worker's data may take."""
    import torch

    if device.type != "cuda":
        return request.memory
    return min(request.memory, request.gpus * torch.cuda.get_device_properties(device).total_memory / 2)


def unused_gpu_warning(request: Request, device_type: str | None) -> str | None:
    if request.gpus and device_type == "cpu":
        return "Ray gave it a GPU that PyTorch cannot use, so it ran on the CPU."
    return None
