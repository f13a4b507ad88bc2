"""A list column of many Parquet files, on the device if it fits there and otherwise in a local file."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.architecture_table import upload
from hiddenprobe.training import distributed


class RaggedTensor:
    """Rows held in one flat tensor on the device."""

    is_resident = True

    def __init__(
        self,
        chunks: Iterable[np.ndarray],
        dtype: np.dtype,
        offsets: np.ndarray,
        lengths: np.ndarray,
        device: torch.device,
    ) -> None:
        self.dtype, self.offsets, self.lengths, self.device = dtype, offsets, lengths, device
        self._store(chunks)

    def _store(self, chunks: Iterable[np.ndarray]) -> None:
        values, end = np.empty(self.lengths.sum(), self.dtype), 0
        for chunk in chunks:
            values[end : (end := end + len(chunk))] = chunk
        self.values = torch.from_numpy(values).to(self.device)

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return self.values.nbytes

    def locate(self, rows: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """Return a tensor on the device that holds `rows`, and where each starts in it."""
        return self.values, self.offsets[rows]

    def prefetch(self, rows: np.ndarray) -> None:
        """Say that `rows` will be asked for next."""

    def padded(self, rows: np.ndarray, item: Shape) -> Tensor:
        """Return (len(rows), most items, *item): each row as items of that shape, followed by zeros."""
        values, offsets = self.locate(rows)
        size = math.prod(item)
        counts = self.lengths[rows] // size
        positions = np.arange(counts.max())
        present = positions < counts[:, None]
        index = upload(((offsets[:, None] // size + positions) * present).ravel(), values.device)
        items = values.view(len(values) // size, size).index_select(0, index)
        if not present.all():
            items *= upload(present.reshape(-1, 1), values.device)
        return items.view(*present.shape, *item)


class ResidentRows:
    """`RaggedTensor.padded` for a tensor of rows, always to the length of the longest row of all."""

    def __init__(self, store: RaggedTensor, item: Shape) -> None:
        size, device = math.prod(item), store.values.device
        counts = store.lengths // size
        self.items, self.is_ragged = store.values.view(len(store.values) // size, *item), bool(np.ptp(counts))
        self.starts, self.counts = upload(store.offsets // size, device), upload(counts, device)
        self.positions = torch.arange(counts.max(), device=device)

    def __call__(self, rows: Tensor) -> Tensor:
        index = self.starts.index_select(0, rows)[:, None] + self.positions
        if not self.is_ragged:
            return self.items[index]
        present = self.positions < self.counts.index_select(0, rows)[:, None]
        items = self.items[index * present]
        return items.where(present.view(*present.shape, *[1] * (items.ndim - 2)), 0)


class DiskRaggedTensor(RaggedTensor):
    """Rows in an unnamed temporary file, which vanishes with its process however that ends.

    They are read, not mapped: mapped pages would count as the worker's memory, and Ray kills by that count.
    """

    is_resident = False

    def _store(self, chunks: Iterable[np.ndarray]) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.file.writelines(chunk.data for chunk in chunks)
            self.file.flush()
        except OSError as error:
            if error.errno and not error.filename:
                error.filename = tempfile.gettempdir()
            raise

    @property
    def nbytes(self) -> int:
        return 0

    def locate(self, rows: np.ndarray) -> tuple[Tensor, np.ndarray]:
        lengths = self.lengths[rows]
        starts, values = np.cumsum(lengths) - lengths, np.empty(lengths.sum(), self.dtype)
        for start, length, offset in zip(starts, lengths, self.offsets[rows], strict=True):
            os.preadv(self.file.fileno(), [values[start : start + length].data], offset * self.dtype.itemsize)
        return upload(values, self.device), starts

    def prefetch(self, rows: np.ndarray) -> None:
        itemsize = self.dtype.itemsize
        for size, start in zip(self.lengths[rows] * itemsize, self.offsets[rows] * itemsize, strict=True):
            if size and hasattr(os, "posix_fadvise"):  # the kernel then reads ahead in the background
                os.posix_fadvise(self.file.fileno(), start, size, os.POSIX_FADV_WILLNEED)


class SharedRaggedTensor(RaggedTensor):
    """Rows that a worker group holds between them. All must ask for the same rows at the same time."""

    def __init__(self, local: RaggedTensor, lengths: np.ndarray, owners: np.ndarray) -> None:
        self.local, self.lengths, self.owners = local, lengths, owners

    def locate(self, rows: np.ndarray) -> tuple[Tensor, np.ndarray]:
        held = rows[self.owners[rows] == distributed.rank()]
        values, offsets = self.local.locate(held)
        spans = zip(held, offsets, self.lengths[held], strict=True)
        arrays = {row: values[start : start + length].cpu().numpy() for row, start, length in spans}
        for others in distributed.all_gather(arrays):
            arrays |= others
        starts = np.cumsum(self.lengths[rows]) - self.lengths[rows]
        return upload(np.concatenate([arrays[row] for row in rows]), self.local.device), starts


class Columns(NamedTuple):
    stores: list[RaggedTensor]  # the rows that this worker holds; any others are empty
    owners: np.ndarray | None  # the rank that holds each row, if the workers hold different ones


def load_columns(
    files: Sequence[Location],
    schema: pa.Schema,
    lengths: dict[str, np.ndarray],
    dtypes: dict[str, np.dtype],
    order: np.ndarray,
    device: torch.device,
    budget: float,
) -> Columns:
    """Load each column that `lengths` names. Row i of a result is row `order[i]` of the files.

    Rows that `order` leaves out are not kept. Past `budget` bytes, each worker of a group loads only one
    stretch of the files. Rows that still do not fit go to a local file.
    """
    row_bytes = sum(row_lengths * dtypes[name].itemsize for name, row_lengths in lengths.items())
    in_file_order = np.argsort(order)
    file_position, owners, is_held = np.argsort(in_file_order), None, np.ones(len(order), bool)
    if np.sum(row_bytes) > budget and len(order) >= distributed.world_size() > 1:
        owners = file_position * distributed.world_size() // len(order)
        is_held = owners == distributed.rank()
    tensor_class = RaggedTensor if np.sum(row_bytes * is_held) <= budget else DiskRaggedTensor
    kept = np.sort(order[is_held])

    def chunks(column: str) -> Iterator[np.ndarray]:
        start, stop = (kept[0], kept[-1] + 1) if len(kept) else (0, 0)
        type_column = [f"{column}_dtype"] if f"{column}_dtype" in schema.names else []
        for group in arrow.read_slice(files, schema, [column, *type_column], start, stop):
            first, last = np.searchsorted(kept, [start, start + len(group)])
            rows = group if last - first == len(group) else group.take(kept[first:last] - start)
            start += len(group)
            if len(rows):
                yield arrow.numbers(rows, column).astype(dtypes[column], copy=False)

    stores = []
    for name, row_lengths in lengths.items():
        stored = (row_lengths * is_held)[in_file_order]
        offsets = (np.cumsum(stored) - stored)[file_position]
        stores.append(tensor_class(chunks(name), dtypes[name], offsets, row_lengths * is_held, device))
    return Columns(stores, owners)
