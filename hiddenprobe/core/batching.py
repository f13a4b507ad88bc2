"""Divide a stream into batches that are bounded in count and in bytes."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
BATCH_BYTES = 64 * 2**20


def in_batches(
    items: Iterable[T], bytes_of: Callable[[T], int], max_count: int, max_bytes: int | None = None
) -> Iterator[list[T]]:
    """Yield lists of at most `max_count` items. One ends once it holds `max_bytes`, or BATCH_BYTES."""
    batch, size = list[T](), 0
    for item in items:
        batch.append(item)
        size += bytes_of(item)
        if len(batch) == max_count or size >= (max_bytes or BATCH_BYTES):
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
