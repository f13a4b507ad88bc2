"""The workers that share one fit. Without a PyTorch process group, the team is this process alone."""

from typing import TypeVar

import numpy as np
import torch
from torch import distributed, nn

T = TypeVar("T")


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def gather(value: T) -> list[T]:
    """Every worker's value, in order of rank."""
    values = [value] * size()
    if size() > 1:
        distributed.all_gather_object(values, value)
    return values


def synchronised(module: nn.Module) -> nn.Module:
    """`module`, with its gradients averaged over the team."""
    if size() == 1:
        return module
    return torch.nn.parallel.DistributedDataParallel(
        module, broadcast_buffers=False, find_unused_parameters=True
    )


def follow_leader(module: nn.Module) -> None:
    """Take the first worker's buffers, since BatchNorm's statistics come from each worker's own share."""
    for buffer in module.buffers() if size() > 1 else ():
        distributed.broadcast(buffer, 0)


def share(rows: np.ndarray) -> tuple[np.ndarray, float]:
    """This worker's part of a batch, and the weight that makes the team's average the batch's mean.

    A worker that a short batch leaves with nothing still takes the step, at weight 0.
    """
    own = rows[rank() :: size()]
    return own if len(own) else rows[:1], len(own) * size() / len(rows)
