"""Choose how many networks run together from the bytes that they take."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import torch

from hiddenprobe.core.errors import is_out_of_memory

Result = TypeVar("Result")
FIRST_GPU_BATCH, MAX_GPU_BATCH = 8, 4096
GPU_BATCH_FRACTION = 1 / 8  # of the memory that the process may use


class BatchSizer:
    """Works through rows in batches, and halves a batch for which a GPU has no memory.

    Args:
        device: Where the batches run.
        size: The rows of a batch, or of the first one if it `adapts`.
        adapts: Whether, on CUDA, the size follows the memory that earlier batches took.
        memory_fraction: How much of the GPU is this process's.
    """

    def __init__(
        self, device: torch.device, size: int, adapts: bool = False, memory_fraction: float = 1
    ) -> None:
        self.device, self.memory_fraction = device, memory_fraction
        self.on_gpu = device.type == "cuda"
        self.adapts = adapts and self.on_gpu
        self.size, self.limit = min(size, FIRST_GPU_BATCH) if self.adapts else size, MAX_GPU_BATCH

    def run(self, function: Callable[[range], Result], rows: range) -> Iterator[Result]:
        """Yield `function` of each batch of `rows`, in order."""
        while rows:
            batch = rows[: self.size]
            try:
                result = self._measured(function, batch) if self.adapts else function(batch)
            except Exception as error:
                if not (self.on_gpu and is_out_of_memory(error) and len(batch) > 1):
                    raise
                self.size = self.limit = len(batch) // 2
                continue
            rows = rows[len(batch) :]
            yield result

    def _measured(self, function: Callable[[range], Result], batch: range) -> Result:
        torch.cuda.reset_peak_memory_stats(self.device)
        allocated = torch.cuda.memory_allocated(self.device)
        result = function(batch)
        row_bytes = max(1, torch.cuda.max_memory_allocated(self.device) - allocated) / len(batch)
        memory = self.memory_fraction * torch.cuda.get_device_properties(self.device).total_memory
        if len(batch) == self.size:  # a short one is mostly overhead
            fitting = int(GPU_BATCH_FRACTION * memory / row_bytes)
            self.size = max(1, min(fitting, 8 * self.size, self.limit))
        return result
