"""The CNN form's token for each (layer, probe, channel), pooled over a layer's channels.

Once a map's cells are weighted, its token is affine in 36 numbers, and so is the pooled token in their
average. So only those numbers are computed for each map, and the wide token once for each layer and probe.
The letters are those of `Trace.by_layer`.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.kernels.chunking import in_chunks
from hiddenprobe.methods.layers import masked_softmax, mlp
from hiddenprobe.methods.probing.hiddenprobe_cnn.pooling import Pool, low_rank
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture

CELLS, CELL_NUMBERS, GLOBALS, METADATA, CELL_WIDTH = 16, 6, 14, 23, 32
NAMED_ACTIVATIONS = ("relu", "gelu", "sine", "tanh", "sigmoid", "leaky_relu", "none")


@lru_cache(maxsize=2**14)
def layer_metadata(cnn: CnnArchitecture, size: Shape) -> np.ndarray:
    """Return (layers, 23): each convolution's depth, shape and activation, for probes of that `size`."""
    last, rows = len(cnn.layers) - 1, []
    inputs = [cnn.input_shape[0], *cnn.widths]
    for depth, (layer, maps) in enumerate(zip(cnn.layers, cnn.map_sizes(size), strict=True)):
        relative_depth = [depth / max(last, 1), (last - depth) / max(last, 1)]
        channels = [math.log2(inputs[depth]), math.log2(layer.width)]
        window = [layer.kernel, layer.kernel, layer.stride, layer.stride, 1, 1, 1]  # no dilation, one group
        activation = [layer.activation == name for name in NAMED_ACTIVATIONS]
        position = [depth == 0, 0 < depth < last, 0 < depth == last]
        map_size = [math.log2(side) for side in maps]
        rows.append([*relative_depth, *channels, *window, *map_size, *activation, *position])
    return np.array(rows, np.float64)


def _pool_channels(
    hidden: Tensor, present: Tensor, cell_slopes: Tensor, cell_offsets: Tensor, slopes: Tensor
) -> list[Tensor]:
    """Map (B, 110, L, K, N) to (B, L, N, 36) pooled numbers, and (B, L, 28) statistics of the whole maps.

    A cell's score is its numbers times `cell_slopes` plus `cell_offsets`, and a channel's its numbers
    times `slopes`. With the maps innermost, every sum here adds whole rows.
    """
    cell_slopes, cell_offsets, slopes = (
        coefficients.mT[..., None, None] for coefficients in (cell_slopes, cell_offsets, slopes)
    )
    chunks = hidden.split([3 * CELLS, GLOBALS // 2] * 2, 1)
    cells = torch.cat(chunks[::2], 1).unflatten(1, (CELL_NUMBERS, CELLS))
    map_numbers = torch.cat(chunks[1::2], 1)
    weights = ((cells * cell_slopes[:, :, None]).sum(1) + cell_offsets).softmax(1)
    numbers = torch.cat([(cells * weights[:, None]).sum(2), weights, map_numbers], 1)

    mask = present[:, None, :, :, None]
    channel_weights = masked_softmax((numbers * slopes).sum(1, keepdim=True), mask, dim=3)
    mean = (map_numbers * mask).sum(3) / mask.sum(3).clamp(min=1)
    maximum = map_numbers.masked_fill(~mask, -torch.inf).amax(3).masked_fill(~mask[:, :, :, 0], 0)
    return [(channel_weights * numbers).sum(3).permute(0, 2, 3, 1), torch.cat([mean, maximum], 1).mean(3).mT]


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

    def forward(self, hidden: Tensor, metadata: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """Map (B, L, K, N, 110), (B, L, 23) and (B, L, K) channels to (B, L, N, width) tokens and (B, L, 28).

        Those 28 are the mean and maximum over channels of the whole maps' numbers, averaged over probes.
        """
        gain, shift = self.film(self.metadata(metadata))[:, :, None].chunk(2, -1)
        gain, positions = 1 + gain, self.position(self.waves)

        def token(numbers: Tensor) -> Tensor:
            cell, weights, rest = numbers.split([CELL_NUMBERS, CELLS, GLOBALS], -1)
            pooled = self.cell_pool.finish((self.cell(cell) + weights @ positions) * gain + shift)
            return self.token(torch.cat([pooled, rest.expand(*pooled.shape[:-1], -1)], -1))

        # Terms that all of a softmax's scores share are left out of them.
        direction = gain[:, :, 0] * self.cell_pool.direction()
        units = torch.eye(CELL_NUMBERS + CELLS + GLOBALS, dtype=hidden.dtype, device=hidden.device)
        slopes = (token(units) - token(0 * units[:1])) @ self.channel_pool.direction()
        scoring = direction @ self.cell.weight, direction @ positions.T, slopes
        numbers, statistics = in_chunks(
            _pool_channels, hidden[0].numel(), hidden.movedim(-1, 1), present, *scoring
        )
        return self.channel_pool.finish(token(numbers)), statistics
