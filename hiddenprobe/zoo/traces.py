"""The trace table: a row per network, with its outputs and hidden responses to one fixed bank."""

import numpy as np
import pyarrow as pa
import torch

from hiddenprobe.core import arrow
from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import RunError
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.family import Routes
from hiddenprobe.networks.forward import trace
from hiddenprobe.zoo import padded
from hiddenprobe.zoo.table import IDENTITY, IDENTITY_COLUMNS


def schema(capture: Capture) -> pa.Schema:
    """Return the table's schema, which stores hidden responses in the capture's type."""
    return arrow.versioned(
        "trace",
        1,
        [
            *IDENTITY,
            ("output", pa.large_list(pa.float32())),
            ("output_shape", pa.list_(pa.int32())),
            ("hidden", pa.large_list(pa.type_for_alias(capture.dtype))),
            ("hidden_shape", pa.list_(pa.int32())),
            ("layer", pa.large_list(pa.int16())),
        ],
    )


@torch.no_grad()
@exact_float32()
def trace_table(networks: pa.Table, routes: Routes, capture: Capture) -> pa.Table:
    """Trace rows of the padded table as one batch, on the device that `routes` are on."""
    device = next(iter(routes.values())).device
    batch = NetworkBatch.of(padded.layouts(networks), arrow.rows_of(networks["weights"])).to(device)
    result = trace(batch, routes, capture).stored()
    outputs, responses = result.output.cpu().numpy(), result.hidden.cpu().numpy()
    overflows = ~(np.isfinite(outputs).all((1, 2)) & np.isfinite(responses).all((1, 2, 3)))
    if overflows.any():
        name = networks["model_id"][int(overflows.argmax())]
        raise RunError(f"network {name} overflows on these probes: its responses are not finite.")
    layers = [layer[layer >= 0] for layer in result.host_layer]
    hidden = [units[: len(layer)] for units, layer in zip(responses, layers, strict=True)]
    columns = [
        *(networks[name] for name in IDENTITY_COLUMNS),
        arrow.lists(list(outputs), pa.float32()),
        [output.shape for output in outputs],
        arrow.lists(hidden, pa.type_for_alias(capture.dtype)),
        [units.shape for units in hidden],
        arrow.lists(layers, pa.int16()),
    ]
    return pa.table(columns, schema=schema(capture))
