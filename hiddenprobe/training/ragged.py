"""A list column of many Parquet files, as one flat tensor with offsets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hiddenprobe import arrow
from hiddenprobe.networks.architectures import Shape
from hiddenprobe.networks.batch import upload
from hiddenprobe.storage import Location


@dataclass(frozen=True)
class Ragged:
    values: Tensor
    offsets: np.ndarray
    lengths: np.ndarray

    @classmethod
    def load(
        cls,
        files: Sequence[Location],
        schema: pa.Schema,
        column: str,
        lengths: np.ndarray,
        order: np.ndarray,
        device: torch.device,
    ) -> Ragged:
        """Row i has `lengths[i]` values and is row `order[i]` of the files."""
        stored_lengths = lengths[np.argsort(order)]
        offsets = (np.cumsum(stored_lengths) - stored_lengths)[order]
        values = np.empty(lengths.sum(), schema.field(column).type.value_type.to_pandas_dtype())
        end = 0
        for file in files:
            for group in arrow.read_groups(file, schema, [column]):
                part, _ = arrow.flat(group[column])
                values[end : end + len(part)] = part
                end += len(part)
        return cls(torch.from_numpy(values).to(device), offsets, lengths)

    def locate(self, rows: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """A tensor on the device that holds `rows`, and where each starts in it."""
        return self.values, self.offsets[rows]

    def padded(self, rows: np.ndarray, item: Shape) -> Tensor:
        """(len(rows), most items, *item): each row as items of that shape, followed by zeros."""
        values, offsets = self.locate(rows)
        size = math.prod(item)
        counts = self.lengths[rows] // size
        places = np.arange(counts.max())
        present = places < counts[:, None]
        index = upload(((offsets[:, None] // size + places) * present).ravel(), values.device)
        items = values.view(len(values) // size, size).index_select(0, index)
        if not present.all():
            items *= upload(present.reshape(-1, 1), values.device)
        return items.view(*present.shape, *item)
