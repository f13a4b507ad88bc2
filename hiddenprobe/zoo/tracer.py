"""The one tracer: it runs networks on a fixed bank, for the cache, for `fit` and for `compare`."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import torch

from hiddenprobe.core import arrow
from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import is_out_of_memory
from hiddenprobe.io.batches import batch_reader
from hiddenprobe.kernels.batch_sizes import BatchSizer
from hiddenprobe.networks.agreement import check_resident_trace, fall_back
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.family import Bank, Routes
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.registry import get_family
from hiddenprobe.networks.resident import as_resident
from hiddenprobe.networks.trace import Trace
from hiddenprobe.zoo import padded, traces
from hiddenprobe.zoo.table import IDENTITY_COLUMNS
from hiddenprobe.zoo.traces import TracedRows

CHECKED_NETWORKS = 8


def routes_on(bank: Bank, device: torch.device | str) -> Routes:
    return {name: torch.from_numpy(route).to(device) for name, route in bank.items()}


class Tracer:
    """Traces batch after batch, exactly as float32 would, on the device that `routes` are on.

    Args:
        routes: The bank.
        capture: Which responses to keep.
        sizer: What divides a table into batches.
        fast: Whether to use a family's GPU kernels, once they have agreed with the plain path.

    Attributes:
        fallback: Why the kernels were given up, if they were.
    """

    def __init__(self, routes: Routes, capture: Capture, sizer: BatchSizer, fast: bool = False) -> None:
        self.routes, self.capture, self.sizer, self.fast = routes, capture, sizer, fast
        self.is_checked = False
        self.fallback: str | None = None

    def run(self, take: Callable[[np.ndarray], NetworkBatch], count: int) -> Iterator[tuple[range, Trace]]:
        """Yield the rows of each batch with their trace. `take` makes a batch of any rows below `count`."""
        return self.sizer.run(
            lambda rows: (rows, self._trace(take(np.arange(rows.start, rows.stop)))), range(count)
        )

    def __call__(self, rows: pa.Table) -> TracedRows:
        """Return rows of the padded table as the cache holds their traces."""
        units = traces.layers_of(rows, self.capture).offsets.to_numpy()  # where each network's begin
        output = hidden = None
        is_finite = np.ones(len(rows), bool)
        for batch, result in self.run(self._batches_of(rows), len(rows)):
            are_finite = result.output.isfinite().flatten(1).all(1) & result.largest_response.isfinite()
            is_finite[batch.start : batch.stop] = are_finite.cpu().numpy()
            if output is None or hidden is None:
                output = torch.empty(len(rows), *result.output.shape[1:], dtype=torch.float32)
                dtype = getattr(torch, self.capture.dtype)
                hidden = torch.empty(units[-1], *result.hidden.shape[2:], dtype=dtype)
            if hidden.dtype == torch.float32 or not result.fits_stored_type.all():
                hidden, result = hidden.float(), result.stored()
            output[batch.start : batch.stop] = result.output
            destination = hidden[units[batch.start] : units[batch.stop]]
            is_padded = len(destination) < result.hidden.shape[:2].numel()
            responses = result.hidden[result.layer >= 0] if is_padded else result.hidden
            destination = destination.view(responses.shape)
            # A GPU converts first, so that half as much crosses the bus.
            destination.copy_(responses if responses.is_cpu else responses.to(hidden.dtype).contiguous())
        assert output is not None
        assert hidden is not None
        overflowing = rows["model_id"].filter(~is_finite).to_pylist()
        return TracedRows(rows.select(IDENTITY_COLUMNS), output.numpy(), hidden.numpy(), overflowing)

    def _batches_of(self, rows: pa.Table) -> Callable[[np.ndarray], NetworkBatch]:
        if padded.has_references(rows):
            return batch_reader(rows, padded.layouts(rows), self.sizer.device)
        weights, lengths = arrow.flat(rows["weights"])
        values = torch.tensor(weights, device=self.sizer.device)
        return NetworkBatch(values, np.cumsum(lengths) - lengths, padded.layouts(rows)).take

    @torch.no_grad()
    @exact_float32()
    def _trace(self, batch: NetworkBatch) -> Trace:
        if self.fast and get_family(batch.architectures[0].family).has_gpu_kernels:
            try:
                if not self.is_checked:
                    sample = batch.take(np.arange(min(len(batch), CHECKED_NETWORKS)))
                    check_resident_trace(
                        as_resident(sample), sample, self.routes, self.capture, for_training=False
                    )
                    self.is_checked = True
                return trace(as_resident(batch), self.routes, self.capture)
            except Exception as error:  # Triton and the driver have errors of their own
                if is_out_of_memory(error) and len(batch) > 1:
                    raise
                self.fast, self.fallback = False, fall_back(error)
        return trace(batch, self.routes, self.capture)
