"""The padded table: the zoo's networks at a few common layer shapes, with masks."""

import json
import os
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.networks.layout import Layout
from hiddenprobe.networks.padding import Padding
from hiddenprobe.networks.registry import layout_of, parse_architecture
from hiddenprobe.zoo.table import IDENTITY, IDENTITY_COLUMNS, REFERENCE

SCHEMA = arrow.versioned(
    "padded",
    2,
    [
        *IDENTITY,
        ("weights", pa.large_list(pa.float32())),
        ("shapes", pa.string()),
        ("layer_mask", pa.large_list(pa.bool_())),
        ("channel_mask", pa.large_list(pa.bool_())),
        REFERENCE,
    ],
)


def pad_table(zoo: pa.Table, padding: Padding, max_depth: int) -> pa.Table:
    """Return the rows of a zoo table with their weights padded, and masks of what is real."""
    architectures = zoo["architecture"].to_pylist()
    layout_by_architecture = {
        architecture: layout_of(architecture, padding.slots(parse_architecture(architecture)))
        for architecture in set(architectures)
    }
    masks = {
        architecture: _shapes_and_masks(layout, max_depth)
        for architecture, layout in layout_by_architecture.items()
    }
    shapes, layer_masks, channel_masks = zip(
        *(masks[architecture] for architecture in architectures), strict=True
    )
    weights = [
        layout_by_architecture[architecture].pad(row) if len(row) else row
        for architecture, row in zip(architectures, arrow.rows_of(zoo["weights"]), strict=True)
    ]
    columns = [
        *(zoo[name] for name in IDENTITY_COLUMNS),
        arrow.lists(weights, pa.float32()),
        pa.array(shapes),
        arrow.lists(layer_masks, pa.bool_()),
        arrow.lists(channel_masks, pa.bool_()),
        zoo[REFERENCE.name],
    ]
    return pa.table(columns, schema=SCHEMA)


def _shapes_and_masks(layout: Layout, max_depth: int) -> tuple[str, np.ndarray, np.ndarray]:
    """Return the `shapes`, `layer_mask` and `channel_mask` columns of one layout."""
    widths = layout.architecture.widths
    is_padded = layout.slots != tuple(layout.architecture.tensors().values())
    padded_widths = [bias[0] for bias in layout.slots[1:-2:2]] if is_padded else widths
    channels = [np.arange(slot) < width for slot, width in zip(padded_widths, widths, strict=True)]
    return json.dumps(layout.slots), np.arange(max_depth) < len(widths), np.concatenate(channels)


def layouts(padded: pa.Table) -> list[Layout]:
    """Return each row's layout, from its `architecture` and `shapes` columns."""
    return list(map(_layout, padded["architecture"].to_pylist(), padded["shapes"].to_pylist()))


@lru_cache(maxsize=2**16)
def _layout(architecture: str, shapes: str) -> Layout:
    return layout_of(architecture, tuple(map(tuple, json.loads(shapes))))


def has_references(padded: pa.Table) -> bool:
    return padded[REFERENCE.name].null_count < len(padded)


def found_under(padded: pa.Table, source: Path | None) -> pa.Table:
    """Return the rows with references to where a folder zoo's checkpoints now are, should it have moved."""
    if not source or not has_references(padded):
        return padded
    references = []
    for name, text in zip(padded["model_id"].to_pylist(), padded[REFERENCE.name].to_pylist(), strict=True):
        if text and os.path.exists(source / name):
            text = json.dumps(json.loads(text) | {"path": str(source / name)})
        references.append(text)
    return padded.set_column(padded.schema.get_field_index(REFERENCE.name), REFERENCE, [references])
