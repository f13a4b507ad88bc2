"""One split of a zoo or a trace cache, served as batches on a device."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.base import Batch, Model
from hiddenprobe.networks.batch import NetworkBatch, upload
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.registry import parse_architecture
from hiddenprobe.networks.trace import Trace
from hiddenprobe.training.ragged import RaggedTensor, load_columns
from hiddenprobe.zoo import padded, traces
from hiddenprobe.zoo.table import IDENTITY_COLUMNS, with_labels

MAX_FEATURE_BYTES = 8 * 2**30
MAX_FEATURE_SETS = 2  # that one split keeps between fits


@dataclass(frozen=True)
class SplitDataset:
    """One split. Its rows are in order of `model_id`, so nothing depends on how the files were sharded."""

    rows: pa.Table
    take: Callable[[np.ndarray], Batch]  # returns the batch of the given rows
    stores: Sequence[RaggedTensor] = ()
    # Where `take` gives features: the networks that they were computed from.
    source: SplitDataset | None = None
    # Fixed features by their model's key, from the least recently used to the most.
    _feature_sets: dict[Hashable, Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return self.rows.num_rows

    @property
    def labels(self) -> np.ndarray:
        return self.rows["label"].to_numpy()

    @property
    def nbytes(self) -> int:
        """The memory that its tensors take, with the fixed features that it keeps."""
        return sum(tensor.nbytes for tensor in self.stores) + sum(
            features.nbytes for features in self._feature_sets.values()
        )

    def stream(self, batch_rows: Sequence[np.ndarray]) -> Iterator[Batch]:
        """Yield the batch of each array of rows, with the next already on its way from disk."""
        for rows, next_rows in zip(batch_rows, [*batch_rows[1:], np.empty(0, int)], strict=False):
            for store in self.stores:
                store.prefetch(next_rows)
            yield self.take(rows)

    def batch_rows(self, batch_size: int) -> list[np.ndarray]:
        """Return the rows of each batch, in order."""
        starts = range(0, len(self), batch_size)
        return [np.arange(start, min(start + batch_size, len(self))) for start in starts]

    def batches(self, batch_size: int) -> Iterator[Batch]:
        return self.stream(self.batch_rows(batch_size))

    def sample(self, max_rows: int, batch_size: int) -> Iterator[Batch]:
        """Yield batches of random rows, the same ones every time."""
        rows = np.sort(np.random.default_rng(0).permutation(len(self))[:max_rows])
        return self.stream(np.split(rows, range(batch_size, len(rows), batch_size)))

    def prepared_for(self, model: Model) -> SplitDataset:
        """Return this split as the model's fixed features, if it has any.

        The sets of features that were used last are kept, for later fits whose model has the same key.
        """
        key = model.fixed_features_key()
        if key is None or not len(self):
            return self
        features = self._feature_sets.pop(key, None)
        if features is None:
            if len(self._feature_sets) >= MAX_FEATURE_SETS:
                del self._feature_sets[next(iter(self._feature_sets))]
            features = self._compute_features(model)
        self._feature_sets[key] = features
        return SplitDataset(self.rows, lambda rows: features[upload(rows, features.device)], source=self)

    def _compute_features(self, model: Model) -> Tensor:
        chunks = []
        for batch in self.batches(32):
            chunks.append(model.fixed_features(cast(NetworkBatch, batch)))
            if (size := chunks[0][0].nbytes * len(self)) > MAX_FEATURE_BYTES:
                raise InputError(
                    f"the features of {len(self):,} networks take {size / 2**30:.0f} GiB, past the limit of "
                    f"{MAX_FEATURE_BYTES >> 30}. For trees, set 'features: statistics'."
                )
        return torch.cat(chunks)


def _read_sorted(
    files: Sequence[Location], schema: pa.Schema, extra_columns: list[str], labels: pa.Table | None
) -> tuple[pa.Table, np.ndarray]:
    """Return the small columns in order of `model_id`, and where each of those rows lies in the files."""
    table = arrow.read(files, schema, [*IDENTITY_COLUMNS, *extra_columns])
    order = pc.sort_indices(table["model_id"]).to_numpy().astype(np.int64)
    if labels is None:
        return table.take(order), order
    order = order[pc.is_in(table["model_id"], labels["model_id"].combine_chunks()).to_numpy()[order]]
    return with_labels(table.take(order), labels), order


def load_networks(
    files: Sequence[Location], device: torch.device, budget: float = math.inf, labels: pa.Table | None = None
) -> SplitDataset:
    """Load padded tables. Given `labels`, only the networks that it lists are loaded, and with its labels."""
    table, order = _read_sorted(files, padded.SCHEMA, ["shapes"], labels)
    layouts = padded.layouts(table)
    lengths = np.array([layout.starts[-1] for layout in layouts], np.int64)
    (weights,) = load_columns(files, padded.SCHEMA, {"weights": lengths}, order, device, budget)

    def take(rows: np.ndarray) -> NetworkBatch:
        return NetworkBatch(*weights.locate(rows), [layouts[row] for row in rows])

    return SplitDataset(table.select(IDENTITY_COLUMNS[:4]), take, [weights])


def load_traces(
    files: Sequence[Location],
    capture: Capture,
    device: torch.device,
    budget: float = math.inf,
    labels: pa.Table | None = None,
) -> SplitDataset:
    """Load trace tables, as `load_networks` does padded ones."""
    schema = traces.schema(capture)
    table, order = _read_sorted(files, schema, ["output_shape", "hidden_shape"], labels)
    architectures = [parse_architecture(text) for text in table["architecture"].to_pylist()]
    output_shapes = arrow.flat(table["output_shape"])[0].reshape(-1, 2).astype(np.int64)
    hidden_shapes = arrow.flat(table["hidden_shape"])[0].reshape(-1, 3).astype(np.int64)
    lengths = {"output": output_shapes.prod(1), "hidden": hidden_shapes.prod(1)}
    output, hidden = load_columns(files, schema, lengths, order, device, budget)

    def take(rows: np.ndarray) -> Trace:
        return Trace(
            output.padded(rows, tuple(output_shapes[0, 1:])),
            hidden.padded(rows, tuple(hidden_shapes[0, 1:])),
            [architectures[row] for row in rows],
            capture,
        )

    return SplitDataset(table.select(IDENTITY_COLUMNS[:4]), take, [output, hidden])
