"""The workers that share one fit. Without a PyTorch process group, the team is this process alone."""

from typing import TypeVar

import numpy as np
import torch
from torch import distributed, nn

T = TypeVar("T")


def world_size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def all_gather(value: T) -> list[T]:
    """Every worker's value, in order of rank."""
    values = [value] * world_size()
    if world_size() > 1:
        distributed.all_gather_object(values, value)
    return values


def wrap_ddp(module: nn.Module) -> nn.Module:
    """`module`, with its gradients averaged over the team."""
    if world_size() == 1:
        return module
    return torch.nn.parallel.DistributedDataParallel(
        module, broadcast_buffers=False, find_unused_parameters=True
    )


def broadcast_buffers(module: nn.Module) -> None:
    """Take the first worker's buffers, since BatchNorm's statistics come from each worker's own share."""
    for buffer in module.buffers() if world_size() > 1 else ():
        distributed.broadcast(buffer, 0)


def shard_batch(rows: np.ndarray) -> tuple[np.ndarray, float]:
    """This worker's part of a batch, and the weight that makes the team's average the batch's mean.

    A worker that a short batch leaves with nothing still takes the step, at weight 0.
    """
    own = rows[rank() :: world_size()]
    return own if len(own) else rows[:1], len(own) * world_size() / len(rows)
