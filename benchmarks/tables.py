"""A trace table made in this process, for benchmarks and tests that need no pipeline."""

import pyarrow as pa

from hiddenprobe.kernels.batch_sizes import BatchSizer
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.family import Routes
from hiddenprobe.zoo.tracer import Tracer
from hiddenprobe.zoo.traces import to_table


def trace_table(networks: pa.Table, routes: Routes, capture: Capture) -> pa.Table:
    """Return the trace table of rows of the padded table, run as one batch on the plain path."""
    sizer = BatchSizer(next(iter(routes.values())).device, len(networks))
    return to_table(Tracer(routes, capture, sizer)(networks), capture)
