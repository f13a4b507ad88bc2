"""One split of a zoo or a trace cache, served as batches on a device."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.base import Batch, Model, Precomputed
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.architecture_table import ArchitectureTable, upload
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import unit_layers
from hiddenprobe.networks.layout import Layout
from hiddenprobe.networks.trace import Trace, merge
from hiddenprobe.training import distributed
from hiddenprobe.training.ragged import RaggedTensor
from hiddenprobe.zoo.table import to_array
from hiddenprobe.zoo.tracer import Tracer

MAX_FEATURE_BYTES = 8 * 2**30
MAX_PRECOMPUTED_BYTES = 2**30  # of a split; more are computed again in every step
MAX_FEATURE_SETS = 2  # that one split keeps between fits


@dataclass(frozen=True)
class SplitDataset:
    """One split. The order of its rows does not depend on how files were sharded or given."""

    rows: pa.Table
    take: Callable[[np.ndarray], Batch]  # returns the batch of the given rows
    stores: Sequence[RaggedTensor] = ()
    # Where `take` gives features or `Precomputed` batches: the networks that they were computed from.
    source: SplitDataset | None = None
    # If the whole split is on the device: `take` for a tensor of rows, which the host never reads.
    take_resident: Callable[[Tensor], Batch] | None = None
    # If each worker of a group holds only its share: the rank that holds each row, and this worker's own
    # rows. All workers must then call `take` together, while `share` needs none of the others.
    owners: np.ndarray | None = None
    share: SplitDataset | None = None
    by_reference: bool = False  # whether `take` opens the checkpoints' own files
    # Fixed features by their model's key, from the least recently used to the most.
    _feature_sets: dict[Hashable, Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        return self.rows.num_rows

    @property
    def labels(self) -> np.ndarray:
        return to_array(self.rows["label"])

    @property
    def groups(self) -> np.ndarray:
        """(n,): each row's group as a number. They count up in the rows' order, so names decide nothing."""
        return self.rows["group"].combine_chunks().dictionary_encode().indices.to_numpy()

    @property
    def nbytes(self) -> int:
        """The memory that its tensors take, with the fixed features that it keeps."""
        feature_bytes = sum(features.nbytes for features in self._feature_sets.values())
        return feature_bytes + sum(store.nbytes for store in self.stores)

    @property
    def local(self) -> SplitDataset:
        """What serves the rows of `shard` and `evaluation_shard`."""
        return self if self.share is None else self.share

    def subset(self, rows: np.ndarray) -> SplitDataset:
        return SplitDataset(self.rows.take(rows), lambda chosen: self.take(rows[chosen]))

    def shard(self, rows: np.ndarray) -> tuple[np.ndarray, float]:
        """Return this worker's rows of a training batch, and their weight."""
        return distributed.shard_batch(rows, self.owners)

    def evaluation_shard(self, batch_size: int) -> list[np.ndarray]:
        """Return the rows of this worker's batches. Together the workers have every row once."""
        rank, world_size = distributed.rank(), distributed.world_size()
        if self.owners is not None:
            held = np.flatnonzero(self.owners == rank)
            return np.split(held, range(batch_size, len(held), batch_size))
        batch_rows = self.batch_rows(batch_size)
        return batch_rows[len(batch_rows) * rank // world_size : len(batch_rows) * (rank + 1) // world_size]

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

    def sample_rows(self, max_rows: int) -> np.ndarray:
        """Return random rows, the same ones every time."""
        return np.sort(np.random.default_rng(0).permutation(len(self))[:max_rows])

    def sample(self, max_rows: int, batch_size: int) -> Iterator[Batch]:
        """Yield batches of `sample_rows`."""
        rows = self.sample_rows(max_rows)
        return self.stream(np.split(rows, range(batch_size, len(rows), batch_size)))

    def prepared_for(self, model: Model) -> SplitDataset:
        """Return this split as the model's fixed features, or with what it precomputes, if it has either.

        The sets of features that were used last are kept, for later fits whose model has the same key.
        """
        key = model.fixed_features_key()
        if not len(self):
            return self
        if key is None:
            return self._with_precomputed(model)
        features = self._feature_sets.pop(key, None)
        if features is None:
            if len(self._feature_sets) >= MAX_FEATURE_SETS:
                del self._feature_sets[next(iter(self._feature_sets))]
            features = self._compute_features(model)
        self._feature_sets[key] = features
        return SplitDataset(
            self.rows,
            lambda rows: features[upload(rows, features.device)],
            source=self,
            take_resident=partial(features.index_select, 0),
        )

    def traced_once(self, tracer: Tracer) -> SplitDataset:
        """Return this split as its traces, held in memory as the cache would hold them."""
        if not len(self):
            return self
        take_networks = cast(Callable[[np.ndarray], NetworkBatch], self.take)
        parts, architectures = [], list[Architecture]()
        for rows, trace in tracer.run(take_networks, len(self)):
            dtype = getattr(torch, tracer.capture.dtype) if trace.fits_stored_type.all() else torch.float32
            parts.append((list(rows), trace.output, trace.stored().hidden.to(dtype)))
            architectures += trace.architectures
        output, hidden = merge(parts)
        table = ArchitectureTable(list(map(Layout.unpadded, architectures)), output.device)

        def take(rows: np.ndarray) -> Trace:
            index, batch = upload(rows, output.device), [architectures[row] for row in rows]
            units = max(len(unit_layers(architecture.widths, tracer.capture)) for architecture in batch)
            return Trace(output[index], hidden[index, :units], batch, tracer.capture)

        def take_resident(rows: Tensor) -> Trace:
            return Trace(output[rows], hidden[rows], table.rows(rows), tracer.capture)

        return SplitDataset(self.rows, take, take_resident=take_resident)

    @torch.no_grad()
    def _with_precomputed(self, model: Model) -> SplitDataset:
        if not model.precomputes:
            return self
        first = model.precompute(self.take(np.zeros(1, int)))
        if first.nbytes * len(self) > MAX_PRECOMPUTED_BYTES:
            return self
        values = first.new_empty(len(self), *first.shape[1:])
        for part, batch in zip(values.split(32), self.batches(32), strict=True):
            part.copy_(model.precompute(batch))
        return self._beside(values)

    def _beside(self, values: Tensor) -> SplitDataset:
        def take(rows: np.ndarray) -> Precomputed:
            return Precomputed(self.take(rows), values[upload(rows, values.device)])

        def take_resident(rows: Tensor) -> Precomputed:
            assert self.take_resident
            return Precomputed(self.take_resident(rows), values.index_select(0, rows))

        return replace(
            self,
            take=take,
            source=self,
            take_resident=take_resident if self.take_resident else None,
            share=None if self.share is None else self.share._beside(values),
        )

    def _compute_features(self, model: Model) -> Tensor:
        chunks = []
        for batch in self.batches(1 if self.by_reference else 32):
            chunks.append(model.fixed_features(cast(NetworkBatch, batch)))
            if (size := chunks[0][0].nbytes * len(self)) > MAX_FEATURE_BYTES:
                raise InputError(
                    f"the features of {len(self):,} networks take {size / 2**30:.0f} GiB, past the limit of "
                    f"{MAX_FEATURE_BYTES >> 30}. For trees, set 'features: statistics'."
                )
        return torch.cat(chunks)
