"""Several fits in one process, each on a thread and a CUDA stream of its own.

PyTorch's seeds, precision settings and graph capture are shared by the whole process. So the threads take
turns: one runs Python, and gives up its turn only while its graph replays. The GPU overlaps those replays.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from hiddenprobe.core.devices import exact_float32

Result = TypeVar("Result")
MAX_FITS = 16  # PyTorch has 32 streams to hand out, and two fits must never share one
_thread = threading.local()


@dataclass
class _Slot:
    stream: torch.cuda.Stream | None
    future: Future[Any] | None = None
    reserved_bytes: int | None = None  # known once its fit is on the fast path

    @property
    def is_busy(self) -> bool:
        return self.future is not None and not self.future.done()


class SideBySide:
    """Runs up to `limit` functions at once, within `memory_fraction` of the device.

    Use it as a context, which holds float32 exact: a thread that left `exact_float32` would otherwise
    switch it off for all.
    """

    def __init__(self, device: torch.device, limit: int, memory_fraction: float = 1.0) -> None:
        self.device, self.memory_fraction = device, memory_fraction
        is_cuda = device.type == "cuda"
        self.slots = [
            _Slot(torch.cuda.Stream(device) if is_cuda else None) for _ in range(min(limit, MAX_FITS))
        ]
        self.turn = threading.Lock()
        self._contexts = ExitStack()

    def __enter__(self) -> SideBySide:
        self._contexts.enter_context(exact_float32())
        return self

    def __exit__(self, *error: Any) -> None:
        self._contexts.close()

    def has_room(self) -> bool:
        """Return whether all running fits are on the fast path, and one more as large as any would fit."""
        busy = [slot for slot in self.slots if slot.is_busy]
        if not busy:
            return True
        sizes = [slot.reserved_bytes for slot in busy if slot.reserved_bytes is not None]
        return (
            len(sizes) == len(busy) < len(self.slots) and sum(sizes) + max(sizes) <= self._available_bytes()
        )

    def start(self, function: Callable[[], Result]) -> Future[Result]:
        """Call `function` on a free slot's thread."""
        slot = next(slot for slot in self.slots if not slot.is_busy)
        future: Future[Result] = Future()
        slot.future, slot.reserved_bytes = future, None
        threading.Thread(target=self._run, args=(function, slot, future), daemon=True).start()
        return future

    def _run(self, function: Callable[[], Result], slot: _Slot, future: Future[Result]) -> None:
        _thread.fits, _thread.slot = self, slot
        try:
            with self.turn, ExitStack() as stack:
                if slot.stream is not None:
                    stack.enter_context(torch.cuda.stream(slot.stream))
                    stack.callback(slot.stream.synchronize)
                    generator = torch.cuda.default_generators[slot.stream.device_index]
                    generator.graphsafe_set_state(generator.clone_state())
                result = function()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    def _available_bytes(self) -> float:
        """Return the memory that no tensor holds. A graph's own pool counts, since `reserve` covers it."""
        if self.device.type != "cuda":
            return float("inf")
        free, total = torch.cuda.mem_get_info(self.device)
        ours = min(self.memory_fraction * total, free + torch.cuda.memory_reserved(self.device))
        return 0.9 * ours - torch.cuda.memory_allocated(self.device)


def has_company() -> bool:
    """Return whether other fits are running beside this thread's."""
    return hasattr(_thread, "fits") and sum(slot.is_busy for slot in _thread.fits.slots) > 1


def reserve(size: int) -> None:
    """Say that this thread's fit replays a graph, and needs `size` bytes beyond its lasting tensors."""
    if hasattr(_thread, "slot"):
        _thread.slot.reserved_bytes = size


@contextmanager
def others_may_run() -> Iterator[None]:
    """Give up this thread's turn for a block that uses nothing shared, and then restore its random state."""
    if not hasattr(_thread, "slot"):
        yield
        return
    turn, stream, cpu_state = _thread.fits.turn, _thread.slot.stream, torch.get_rng_state()
    generator = None if stream is None else torch.cuda.default_generators[stream.device_index]
    gpu_state = None if generator is None else generator.graphsafe_get_state()
    turn.release()
    try:
        yield
        time.sleep(0)  # lets a thread that is waiting go first
    finally:
        turn.acquire()
        torch.set_rng_state(cpu_state)
        if generator is not None and gpu_state is not None:
            generator.graphsafe_set_state(gpu_state)
