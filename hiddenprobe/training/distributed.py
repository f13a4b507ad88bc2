"""The worker group that shares one fit. Without a PyTorch process group, it is this process alone."""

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
    """Return every worker's value, in order of rank."""
    values = [value] * world_size()
    if world_size() > 1:
        distributed.all_gather_object(values, value)
    return values


def wrap_ddp(module: nn.Module) -> nn.Module:
    """Return `module`, with its gradients averaged over the worker group."""
    if world_size() == 1:
        return module
    return torch.nn.parallel.DistributedDataParallel(
        module, broadcast_buffers=False, find_unused_parameters=True
    )


def broadcast_buffers(module: nn.Module) -> None:
    """Take the buffers of rank 0, since BatchNorm's statistics come from each worker's own shard."""
    if world_size() > 1:
        for buffer in module.buffers():
            distributed.broadcast(buffer, 0)


def shard_batch(rows: np.ndarray, owners: np.ndarray | None = None) -> tuple[np.ndarray, float]:
    """Return this worker's rows of a batch, and the weight that makes the group's average the batch's mean.

    With `owners`, the rank that holds each row of the split, a worker takes the rows that it holds. One that
    is left with nothing still takes the step, at weight 0.
    """
    shard = rows[rank() :: world_size()] if owners is None else rows[owners[rows] == rank()]
    if len(shard):
        return shard, len(shard) * world_size() / len(rows)
    return rows[:1] if owners is None else np.flatnonzero(owners == rank())[:1], 0.0
