"""The trace table: a row per network, with its outputs and hidden responses to one fixed bank."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.networks.capture import Capture, unit_layers
from hiddenprobe.networks.registry import parse_architecture
from hiddenprobe.zoo.table import IDENTITY, IDENTITY_COLUMNS

SCHEMA = arrow.versioned(
    "trace",
    3,  # since which `hidden_dtype` may be wider than the capture's
    [
        *IDENTITY,
        ("output", pa.large_list(pa.float32())),
        ("output_shape", pa.list_(pa.int32())),
        ("hidden", pa.large_binary()),
        ("hidden_dtype", pa.string()),
        ("hidden_shape", pa.list_(pa.int32())),
        ("layer", pa.large_list(pa.int16())),
    ],
)


class TracedRows(NamedTuple):
    """The traces of n networks, before they are encoded. The letters are those of `Trace`."""

    identity: pa.Table  # their IDENTITY_COLUMNS
    output: np.ndarray  # (n, N, C)
    hidden: np.ndarray  # (units, R, F): each network's units in turn, without padding
    overflowing: list[str]  # the networks whose responses are not finite


def layers_of(rows: pa.Table, capture: Capture) -> pa.Array:
    """Return the `layer` column for rows that have an `architecture`."""
    encoded = rows["architecture"].combine_chunks().dictionary_encode()
    layers = [
        unit_layers(parse_architecture(text).widths, capture) for text in encoded.dictionary.to_pylist()
    ]
    return arrow.lists(layers, pa.int16()).take(encoded.indices)


def to_table(traced: TracedRows, capture: Capture) -> pa.Table:
    """Return the traces as rows of the trace table."""
    identity, output, hidden, _ = traced
    layers = layers_of(identity, capture)
    units, unit_shape = np.diff(layers.offsets), np.tile(hidden.shape[1:], (len(output), 1))
    columns = [
        *(identity[name] for name in IDENTITY_COLUMNS),
        _equal_lists(output),
        _equal_lists(np.tile(output.shape[1:], (len(output), 1))),
        arrow.blobs(hidden.ravel(), units * unit_shape.prod(1)),
        pa.repeat(hidden.dtype.name, len(output)),
        _equal_lists(np.column_stack([units, unit_shape])),
        layers,
    ]
    return pa.table(columns, schema=SCHEMA)


def _equal_lists(rows: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.arange(len(rows) + 1) * rows[0].size, rows.ravel())
