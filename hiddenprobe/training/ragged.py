"""A list column of many Parquet files, on the device if it fits there and otherwise in a local file."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.batch import upload


class RaggedTensor:
    """Rows held in one flat tensor on the device."""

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


class DiskRaggedTensor(RaggedTensor):
    """Rows in an unnamed temporary file, which vanishes with its process however that ends.

    They are read, not mapped: mapped pages would count as the worker's memory, and Ray kills by that count.
    """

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
        for length, offset in zip(self.lengths[rows], self.offsets[rows], strict=True):
            if length and hasattr(os, "posix_fadvise"):  # the kernel then reads ahead in the background
                itemsize = self.dtype.itemsize
                os.posix_fadvise(
                    self.file.fileno(), offset * itemsize, length * itemsize, os.POSIX_FADV_WILLNEED
                )


def load_columns(
    files: Sequence[Location],
    schema: pa.Schema,
    lengths: dict[str, np.ndarray],
    order: np.ndarray,
    device: torch.device,
    budget: float,
) -> list[RaggedTensor]:
    """Load each column that `lengths` names. Row i of a result is row `order[i]` of the files.

    Rows that `order` leaves out are not kept. Past `budget` bytes, the rows go to a local file.
    """
    dtypes = {name: np.dtype(schema.field(name).type.value_type.to_pandas_dtype()) for name in lengths}
    size = sum(row_lengths.sum() * dtypes[name].itemsize for name, row_lengths in lengths.items())
    tensor_class = RaggedTensor if size <= budget else DiskRaggedTensor
    in_file_order = np.argsort(order)
    kept = order[in_file_order]

    def chunks(column: str) -> Iterator[np.ndarray]:
        start = 0
        for file in files:
            for group in arrow.read_groups(file, schema, [column]):
                first, last = np.searchsorted(kept, [start, start + len(group)])
                rows = group if last - first == len(group) else group.take(kept[first:last] - start)
                start += len(group)
                if len(rows):
                    yield arrow.flat(rows[column])[0]

    def offsets(row_lengths: np.ndarray) -> np.ndarray:
        stored = row_lengths[in_file_order]
        return (np.cumsum(stored) - stored)[np.argsort(in_file_order)]

    return [
        tensor_class(chunks(name), dtypes[name], offsets(row_lengths), row_lengths, device)
        for name, row_lengths in lengths.items()
    ]
