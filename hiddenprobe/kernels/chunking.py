"""Work through a batch a few networks at a time on a CPU, so that temporaries stay in its cache."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

CACHE_NUMBERS = 2**20


def in_chunks(
    function: Callable[..., Sequence[Tensor]],
    elements_per_network: int,
    *batched: Tensor,
    limit: int | None = None,
) -> Sequence[Tensor]:
    """Return `function(*batched)`, computed in chunks along the first axis. A GPU takes all at once.

    `elements_per_network` is the size of the function's largest temporary. A `limit` on a chunk's elements
    takes the place of the cache's size, and holds on a GPU too.
    """
    chunk_size = max(1, (limit or CACHE_NUMBERS) // max(1, elements_per_network))
    if (batched[0].device.type != "cpu" and not limit) or chunk_size >= len(batched[0]):
        return function(*batched)
    results = [
        function(*chunk) for chunk in zip(*(tensor.split(chunk_size) for tensor in batched), strict=True)
    ]
    return [torch.cat(parts) for parts in zip(*results, strict=True)]
