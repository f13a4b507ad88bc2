"""Work through a batch a few networks at a time on a CPU, so that temporaries stay in its cache."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

CACHE_NUMBERS = 2**20


def in_chunks(
    function: Callable[..., Sequence[Tensor]], elements_per_network: int, *batched: Tensor
) -> Sequence[Tensor]:
    """Return `function(*batched)`, computed in chunks along the first axis. A GPU takes all at once.

    `elements_per_network` is the size of the function's largest temporary.
    """
    chunk_size = max(1, CACHE_NUMBERS // max(1, elements_per_network))
    if batched[0].device.type != "cpu" or chunk_size >= len(batched[0]):
        return function(*batched)
    results = [
        function(*chunk) for chunk in zip(*(tensor.split(chunk_size) for tensor in batched), strict=True)
    ]
    return [torch.cat(parts) for parts in zip(*results, strict=True)]
