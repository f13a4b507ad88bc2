"""Load a split's padded networks or cached traces from their Parquet files."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.io.batches import batch_reader
from hiddenprobe.methods.base import Batch
from hiddenprobe.networks.architecture_table import ArchitectureTable
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.layout import Layout
from hiddenprobe.networks.registry import get_family, layout_of
from hiddenprobe.networks.resident import ResidentNetworks
from hiddenprobe.networks.trace import Trace
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.training.ragged import Columns, RaggedTensor, ResidentRows, SharedRaggedTensor, load_columns
from hiddenprobe.zoo import padded, traces
from hiddenprobe.zoo.table import IDENTITY_COLUMNS, REFERENCE, join_labels


def load_networks(
    files: Sequence[Location],
    device: torch.device,
    budget: float = math.inf,
    labels: pa.Table | None = None,
    zoo_source: Path | None = None,
) -> SplitDataset:
    """Load padded tables. Given `labels`, only the networks that it lists are loaded, and with its labels."""
    table, order = _read_sorted(files, padded.SCHEMA, ["shapes", REFERENCE.name], labels)
    layouts = padded.layouts(table)
    if padded.has_references(table):
        weights = arrow.read(files, padded.SCHEMA, ["weights"])["weights"].take(order)
        table = padded.found_under(table, zoo_source).append_column("weights", weights)
        return _by_reference(table, layouts, device, budget)
    lengths = {"weights": np.array([layout.starts[-1] for layout in layouts], np.int64)}
    columns = load_columns(
        files, padded.SCHEMA, lengths, {"weights": np.dtype("float32")}, order, device, budget
    )

    def take(stores: Sequence[RaggedTensor], rows: np.ndarray) -> NetworkBatch:
        return NetworkBatch(*stores[0].locate(rows), [layouts[row] for row in rows])

    def resident() -> ResidentNetworks:
        return ResidentNetworks(take(columns.stores, np.arange(len(table))))

    return _dataset(table, columns, lengths, take, resident)


def _by_reference(
    table: pa.Table, layouts: Sequence[Layout], device: torch.device, budget: float
) -> SplitDataset:
    """Return a split that opens its checkpoints batch by batch, or once if all their weights fit."""
    rows, take = table.select(IDENTITY_COLUMNS[:4]), batch_reader(table, layouts, device)
    lengths = np.array([layout.starts[-1] for layout in layouts], np.int64)
    if get_family(layouts[0].architecture.family).has_lazy_weights or 4 * lengths.sum() > budget:
        return SplitDataset(rows, take, by_reference=True)
    weights = (take(np.array([row])).values.cpu().numpy() for row in range(len(table)))
    store = RaggedTensor(weights, np.dtype("float32"), np.cumsum(lengths) - lengths, lengths, device)
    networks = NetworkBatch(store.values, store.offsets, layouts)
    return SplitDataset(rows, networks.take, [store], take_resident=ResidentNetworks(networks))


def load_traces(
    files: Sequence[Location],
    capture: Capture,
    device: torch.device,
    budget: float = math.inf,
    labels: pa.Table | None = None,
) -> SplitDataset:
    """Load trace tables, as `load_networks` does padded ones."""
    table, order = _read_sorted(
        files, traces.SCHEMA, ["output_shape", "hidden_shape", "hidden_dtype"], labels
    )
    layouts = [layout_of(text) for text in table["architecture"].to_pylist()]
    output_shapes = arrow.flat(table["output_shape"])[0].reshape(-1, 2).astype(np.int64)
    hidden_shapes = arrow.flat(table["hidden_shape"])[0].reshape(-1, 3).astype(np.int64)
    lengths = {"output": output_shapes.prod(1), "hidden": hidden_shapes.prod(1)}
    widest = np.result_type(capture.dtype, *table["hidden_dtype"].drop_null().unique().to_pylist())
    dtypes = {"output": np.dtype("float32"), "hidden": widest}
    columns = load_columns(files, traces.SCHEMA, lengths, dtypes, order, device, budget)

    def take(stores: Sequence[RaggedTensor], rows: np.ndarray) -> Trace:
        output, hidden = stores
        return Trace(
            output.padded(rows, tuple(output_shapes[0, 1:])),
            hidden.padded(rows, tuple(hidden_shapes[0, 1:])),
            [layouts[row].architecture for row in rows],
            capture,
        )

    def resident() -> Callable[[Tensor], Trace]:
        architectures = ArchitectureTable(layouts, device)
        output = ResidentRows(columns.stores[0], tuple(output_shapes[0, 1:]))
        hidden = ResidentRows(columns.stores[1], tuple(hidden_shapes[0, 1:]))
        return lambda rows: Trace(output(rows), hidden(rows), architectures.rows(rows), capture)

    return _dataset(table, columns, lengths, take, resident)


def _read_sorted(
    files: Sequence[Location], schema: pa.Schema, extra_columns: list[str], labels: pa.Table | None
) -> tuple[pa.Table, np.ndarray]:
    """Return the small columns, and where each of those rows lies in the files.

    The rows are in the order of `labels`, or else of `model_id`.
    """
    table = arrow.read(files, schema, [*IDENTITY_COLUMNS, *extra_columns])
    table = table.append_column("position", pa.array(np.arange(len(table))))
    table = table.sort_by("model_id") if labels is None else join_labels(table, labels)
    return table, table["position"].to_numpy()


def _dataset(
    table: pa.Table,
    columns: Columns,
    lengths: dict[str, np.ndarray],
    take: Callable[[Sequence[RaggedTensor], np.ndarray], Batch],
    resident: Callable[[], Callable[[Tensor], Batch]],
) -> SplitDataset:
    """`take` makes a batch from the given stores. `resident` is called once, if the fast path needs it."""
    rows, (stores, owners) = table.select(IDENTITY_COLUMNS[:4]), columns
    local = SplitDataset(rows, partial(take, stores), stores)
    if owners is not None:
        shared = [
            SharedRaggedTensor(store, row_lengths, owners)
            for store, row_lengths in zip(stores, lengths.values(), strict=True)
        ]
        return SplitDataset(rows, partial(take, shared), stores, owners=owners, share=local)
    if not all(store.is_resident for store in stores):
        return local
    take_resident = cache(resident)
    return SplitDataset(rows, local.take, stores, take_resident=lambda rows: take_resident()(rows))
