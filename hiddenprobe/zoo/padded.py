"""The padded table: the zoo's networks at a few common layer shapes, with masks."""

import json
from functools import lru_cache

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.networks.layout import Layout, layout_of
from hiddenprobe.networks.padding import Padding
from hiddenprobe.networks.registry import parse_architecture
from hiddenprobe.zoo.table import IDENTITY, IDENTITY_COLUMNS

SCHEMA = arrow.versioned(
    "padded",
    1,
    [
        *IDENTITY,
        ("weights", pa.large_list(pa.float32())),
        ("shapes", pa.string()),
        ("layer_mask", pa.large_list(pa.bool_())),
        ("channel_mask", pa.large_list(pa.bool_())),
    ],
)


def pad_table(zoo: pa.Table, padding: Padding, max_depth: int) -> pa.Table:
    texts = zoo["architecture"].to_pylist()
    shared = {text: layout_of(text, padding.slots(parse_architecture(text))) for text in set(texts)}
    described = {text: _describe(layout, max_depth) for text, layout in shared.items()}
    shapes, layer_masks, channel_masks = zip(*(described[text] for text in texts), strict=True)
    weights = [shared[text].pad(row) for text, row in zip(texts, arrow.rows_of(zoo["weights"]), strict=True)]
    columns = [
        *(zoo[name] for name in IDENTITY_COLUMNS),
        arrow.lists(weights, pa.float32()),
        pa.array(shapes),
        arrow.lists(layer_masks, pa.bool_()),
        arrow.lists(channel_masks, pa.bool_()),
    ]
    return pa.table(columns, schema=SCHEMA)


def _describe(layout: Layout, max_depth: int) -> tuple[str, np.ndarray, np.ndarray]:
    widths = layout.architecture.widths
    is_padded = layout.slots != tuple(layout.architecture.tensors().values())
    padded = [bias[0] for bias in layout.slots[1:-2:2]] if is_padded else widths
    channels = [np.arange(slot) < width for slot, width in zip(padded, widths, strict=True)]
    return json.dumps(layout.slots), np.arange(max_depth) < len(widths), np.concatenate(channels)


def layouts(padded: pa.Table) -> list[Layout]:
    """Each row's layout, from its `architecture` and `shapes` columns."""
    return list(map(_layout, padded["architecture"].to_pylist(), padded["shapes"].to_pylist()))


@lru_cache(maxsize=2**16)
def _layout(architecture: str, shapes: str) -> Layout:
    return layout_of(architecture, tuple(map(tuple, json.loads(shapes))))
