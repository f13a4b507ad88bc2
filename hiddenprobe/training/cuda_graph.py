"""A step that is recorded once as a CUDA graph, and the stream and random state that recording needs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import torch

from hiddenprobe.training import side_by_side

WARM_UP_STEPS = 2  # they compile kernels, and fill every cache of constants
_thread = threading.local()


class StepGraph:
    """A function without arguments, which must do the same operations every time.

    On CUDA it is recorded, after real calls that warm it up. On another device every replay calls it.

    Attributes:
        peak_bytes: The most memory that a call added on the GPU.
    """

    def __init__(self, step: Callable[[], None], device: torch.device) -> None:
        # A graph holds addresses and not tensors. Through `step` this keeps alive all that the graph reads.
        self.step, self.device = step, device
        self.graph: torch.cuda.CUDAGraph | None = None
        self.peak_bytes = 0
        if can_capture(device):
            self._warm_up()
            self._capture()

    def _warm_up(self) -> None:
        torch.cuda.reset_peak_memory_stats(self.device)
        allocated = torch.cuda.memory_allocated(self.device)
        for _ in range(WARM_UP_STEPS):
            self.step()
        self.peak_bytes = torch.cuda.max_memory_allocated(self.device) - allocated
        torch.cuda.current_stream(self.device).synchronize()
        torch.cuda.empty_cache()  # the graph allocates from a pool of its own

    def _capture(self) -> None:
        graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        # Other threads may be replaying their own graphs meanwhile.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            self.step()
        except BaseException:
            try:
                graph.capture_end()
                graph.reset()
            except RuntimeError:  # it only says that the capture has failed
                _release_failed_capture(self.device, pool)
            raise
        graph.capture_end()
        self.graph = graph

    def replay(self, count: int) -> None:
        """Do `count` steps and wait for them. Other fits of this process may use the host meanwhile."""
        if self.graph is None:
            for _ in range(count):
                self.step()
                with side_by_side.others_may_run():
                    pass
            return
        stream = torch.cuda.current_stream(self.device)
        stream.synchronize()  # other fits may read what this one has loaded
        with side_by_side.others_may_run():
            for _ in range(count):
                self.graph.replay()
            stream.synchronize()

    def close(self) -> None:
        """Free the graph now. The garbage collector might do so in the middle of another's capture."""
        if self.graph is not None:
            self.graph.reset()
        del self.step  # it refers back to this graph, and would hold the fit and its split until then


def _release_failed_capture(device: torch.device, pool: tuple[int, int]) -> None:
    """Up to PyTorch 2.13, a failed capture keeps its memory, and can stop the allocator from freeing any."""
    if torch.__version__ < "2.14":
        for function in ("_cuda_endAllocateToPool", "_cuda_releasePool"):
            with suppress(RuntimeError, AttributeError, TypeError):
                getattr(torch._C, function)(torch.cuda.current_stream(device).device_index, pool)


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


@contextmanager
def capture_context(device: torch.device) -> Iterator[None]:
    """Move to a stream that can be recorded, and to a random state that no other graph advances."""
    if not can_capture(device):
        yield
        return
    outer = torch.cuda.current_stream(device)
    stream = _side_stream(device) if outer == torch.cuda.default_stream(device) else outer
    generator = torch.cuda.default_generators[stream.device_index]
    outer_state = generator.graphsafe_get_state()
    generator.graphsafe_set_state(generator.clone_state())
    outer.synchronize()
    try:
        with torch.cuda.device(device), torch.cuda.stream(stream):
            yield
    finally:
        # A failed capture leaves its state unusable, so only the seed and the offset are kept.
        progress = generator.get_state()
        generator.graphsafe_set_state(outer_state)
        generator.set_state(progress)
        stream.synchronize()


def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Return this thread's own stream. It is reused, since cuBLAS keeps a workspace for every stream."""
    streams = vars(_thread).setdefault("streams", {})
    if device not in streams:
        streams[device] = torch.cuda.Stream(device)
    return streams[device]
