"""Run rows of the padded table on a fixed bank."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from hiddenprobe.core import arrow
from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import RunError, is_out_of_memory
from hiddenprobe.io.references import batch_reader
from hiddenprobe.kernels.batch_sizes import BatchSizer
from hiddenprobe.networks.agreement import check_resident_trace, fall_back
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.family import Routes
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.registry import get_family
from hiddenprobe.networks.resident import as_resident
from hiddenprobe.networks.trace import Trace
from hiddenprobe.zoo import padded, traces
from hiddenprobe.zoo.table import IDENTITY_COLUMNS
from hiddenprobe.zoo.traces import TracedRows, to_table

CHECKED_NETWORKS = 8


class Tracer:
    """Traces table after table, exactly as float32 would, on the device that `routes` are on.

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

    @torch.no_grad()
    @exact_float32()
    def __call__(self, rows: pa.Table) -> TracedRows:
        take = self._batches_of(rows)
        units = traces.layers_of(rows, self.capture).offsets.to_numpy()  # where each network's begin
        output = hidden = None
        for batch, result in self.sizer.run(
            partial(self._trace_rows, take, rows["model_id"]), range(len(rows))
        ):
            if output is None or hidden is None:
                output = torch.empty(len(rows), *result.output.shape[1:])
                hidden = torch.empty(
                    units[-1], *result.hidden.shape[2:], dtype=getattr(torch, self.capture.dtype)
                )
            output[batch.start : batch.stop] = result.output
            destination = hidden[units[batch.start] : units[batch.stop]]
            is_padded = len(destination) < result.hidden.shape[:2].numel()
            responses = result.hidden[result.layer >= 0] if is_padded else result.hidden
            destination = destination.view(responses.shape)
            # A GPU converts first, so that half as much crosses the bus.
            destination.copy_(responses if responses.is_cpu else responses.to(hidden.dtype).contiguous())
        assert output is not None
        assert hidden is not None
        return TracedRows(rows.select(IDENTITY_COLUMNS), output.numpy(), hidden.numpy())

    def _batches_of(self, rows: pa.Table) -> Callable[[np.ndarray], NetworkBatch]:
        if padded.has_references(rows):
            return batch_reader(rows, padded.layouts(rows), self.sizer.device)
        weights, lengths = arrow.flat(rows["weights"])
        values = torch.tensor(weights, device=self.sizer.device)
        return NetworkBatch(values, np.cumsum(lengths) - lengths, padded.layouts(rows)).take

    def _trace_rows(
        self, take: Callable[[np.ndarray], NetworkBatch], names: pa.Array, rows: range
    ) -> tuple[range, Trace]:
        """Return the rows and their trace, whose responses lie within the range of the stored type."""
        result = self._trace(take(np.arange(rows.start, rows.stop)))
        limit = torch.finfo(getattr(torch, self.capture.dtype)).max
        extremes = [torch.aminmax(tensor) for tensor in (result.output, result.hidden) if tensor.numel()]
        if all(-limit <= lowest.item() and highest.item() <= limit for lowest, highest in extremes):
            return rows, result
        result = result.stored()
        is_finite = torch.cat([result.output.flatten(1), result.hidden.flatten(1)], 1).isfinite().all(1)
        if not is_finite.all():
            name = names[rows[int(is_finite.byte().argmin())]]
            raise RunError(f"network {name} overflows on these probes: its responses are not finite.")
        return rows, result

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


def trace_table(networks: pa.Table, routes: Routes, capture: Capture) -> pa.Table:
    """Return the trace table of rows of the padded table, run as one batch on the plain path."""
    sizer = BatchSizer(next(iter(routes.values())).device, len(networks))
    return to_table(Tracer(routes, capture, sizer)(networks), capture)
