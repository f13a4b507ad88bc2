"""The device of a Ray worker."""

from __future__ import annotations

import ctypes
import platform
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch

    from stages.support.contract import Context
    from stages.support.resources import Request


M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def use_cpus(count: int) -> None:
    import torch

    torch.set_num_threads(count)
    if platform.libc_ver()[0] == "glibc":
        # By default it hands a step's tensors back to the kernel, and the next step faults them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        mallopt(M_TRIM_THRESHOLD, 256 * 2**20)


def claim_device(request: Request) -> torch.device:
    """This worker's GPU, if it was given one that PyTorch can use, and otherwise its share of the CPU."""
    import torch

    use_cpus(request.cpus)
    if not (request.gpus and torch.cuda.is_available()):
        return torch.device("cpu")
    # Traces and scores are float32 on every device; TF32 keeps only ten bits.
    torch.backends.cudnn.allow_tf32 = False
    if request.workers > 1:  # a team's workers see each other's GPUs
        from ray.train.torch import get_device

        torch.cuda.set_device(get_device())
    return torch.device("cuda", torch.cuda.current_device())


def data_budget(request: Request, device: torch.device) -> float:
    """Bytes that a worker's data may take."""
    import torch

    if device.type != "cuda":
        return request.memory
    return min(request.memory, request.gpus * torch.cuda.get_device_properties(device).total_memory / 2)


def describe(device: torch.device) -> dict[str, Any]:
    """Where this worker runs, for an artifact's summary."""
    import ray

    return {"device": device.type, "gpu_ids": [str(each) for each in ray.get_gpu_ids()]}


def warn_if_unused(context: Context, name: str, request: Request, device: object) -> None:
    if request.gpus and device == "cpu":
        context.say(f"{name}: Ray gave it a GPU that PyTorch cannot use, so it ran on the CPU.")
