"""Work through a batch a few networks at a time on a CPU, so that temporaries stay in its cache."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

CACHE_NUMBERS = 2**20


def in_chunks(function: Callable[..., Sequence[Tensor]], numbers: int, *batched: Tensor) -> Sequence[Tensor]:
    """`function(*batched)`, whose largest temporary has `numbers` a network. A GPU takes all at once."""
    size = max(1, CACHE_NUMBERS // max(1, numbers))
    if batched[0].device.type != "cpu" or size >= len(batched[0]):
        return function(*batched)
    results = [function(*piece) for piece in zip(*(each.split(size) for each in batched), strict=True)]
    return [torch.cat(parts) for parts in zip(*results, strict=True)]
