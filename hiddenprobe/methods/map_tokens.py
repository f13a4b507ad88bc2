"""The CNN form's token for each (layer, probe, channel), pooled over a layer's channels.

Once a map's cells are weighted, its token is affine in 36 numbers, and so is the pooled token in their
average. So only those numbers are computed for each map, and the wide token once for each layer and probe.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.methods.parts import mlp
from hiddenprobe.methods.pooling import Pool, low_rank, masked_softmax
from hiddenprobe.networks.architectures import Cnn, Shape

CELLS, CELL_NUMBERS, GLOBALS, METADATA, CELL_WIDTH = 16, 6, 14, 23, 32
NAMED_ACTIVATIONS = ("relu", "gelu", "sine", "tanh", "sigmoid", "leaky_relu")


@lru_cache(maxsize=2**14)
def layer_metadata(cnn: Cnn, size: Shape) -> np.ndarray:
    """(layers, 23): each convolution's place, shape and activation, for probes of that `size`."""
    last, rows = len(cnn.layers) - 1, []
    inputs = [cnn.input_shape[0], *cnn.widths]
    for depth, (layer, maps) in enumerate(zip(cnn.layers, cnn.map_sizes(size), strict=True)):
        place = [depth / max(last, 1), (last - depth) / max(last, 1)]
        channels = [math.log2(inputs[depth]), math.log2(layer.width)]
        window = [layer.kernel, layer.kernel, layer.stride, layer.stride, 1, 1, 1]  # no dilation, one group
        activation = [layer.activation == name for name in NAMED_ACTIVATIONS]
        position = [depth == 0, 0 < depth < last, 0 < depth == last]
        rows.append(
            [*place, *channels, *window, *map(math.log2, maps), *activation, not any(activation), *position]
        )
    return np.array(rows, np.float64)


def split_numbers(hidden: Tensor) -> tuple[Tensor, Tensor]:
    """The capture's (..., 110) numbers as (..., 6, 16) for the cells and (..., 14) for the whole map."""
    pre, pre_whole, post, post_whole = hidden.split([3 * CELLS, GLOBALS // 2] * 2, -1)
    return torch.cat([pre, post], -1).unflatten(-1, (CELL_NUMBERS, CELLS)), torch.cat(
        [pre_whole, post_whole], -1
    )


class MapTokens(nn.Module):
    waves: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.metadata = mlp(METADATA, CELL_WIDTH, CELL_WIDTH, activation=nn.GELU)
        self.cell, self.position = nn.Linear(CELL_NUMBERS, CELL_WIDTH), nn.Linear(16, CELL_WIDTH)
        self.film = nn.Linear(CELL_WIDTH, 2 * CELL_WIDTH)
        self.cell_pool, self.channel_pool = Pool(CELL_WIDTH, 8), Pool(width, 16)
        self.token = low_rank(CELL_WIDTH + GLOBALS, width, 32)
        grid = torch.cartesian_prod(*[torch.linspace(-1, 1, 4)] * 2)
        angles = (grid[..., None] * math.pi * 2.0 ** torch.arange(4)).flatten(1)
        self.register_buffer("waves", torch.cat([angles.sin(), angles.cos()], 1), persistent=False)

    def forward(self, cells: Tensor, whole: Tensor, metadata: Tensor, present: Tensor) -> Tensor:
        """(B, L, K, N, 6, 16), (B, L, K, N, 14), (B, L, 23) and (B, L, K) channels -> (B, L, N, width)."""
        gain, shift = self.film(self.metadata(metadata))[:, :, None].chunk(2, -1)
        gain, positions = 1 + gain, self.position(self.waves)

        def token(numbers: Tensor) -> Tensor:
            cell, weights, rest = numbers.split([CELL_NUMBERS, CELLS, GLOBALS], -1)
            pooled = self.cell_pool.finish((self.cell(cell) + weights @ positions) * gain + shift)
            return self.token(torch.cat([pooled, rest.expand(*pooled.shape[:-1], -1)], -1))

        # Terms that all of a softmax's scores share are left out of them.
        direction = (gain * self.cell_pool.direction())[:, :, None]
        scores = ((direction @ self.cell.weight)[..., None] * cells).sum(-2) + direction @ positions.T
        weights = scores.softmax(-1)
        numbers = torch.cat([(cells * weights[..., None, :]).sum(-1), weights, whole], -1)

        units = torch.eye(numbers.shape[-1], dtype=numbers.dtype, device=numbers.device)
        slopes = (token(units) - token(0 * units[:1])) @ self.channel_pool.direction()
        shares = masked_softmax((numbers * slopes[:, :, None, None]).sum(-1), present[..., None], dim=2)
        return self.channel_pool.finish(token((shares[..., None] * numbers).sum(2)))
