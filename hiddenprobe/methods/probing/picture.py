"""A small convolutional network that reads an MLP's outputs on a grid: a curve, an image or a volume."""

import math
from itertools import permutations, product

import torch
from torch import Tensor, nn

MAX_UNPOOLED_SIDE = 8  # a map with a longer side is halved
LAYERS_BY_AXES = {
    1: (nn.Conv1d, nn.MaxPool1d, nn.BatchNorm1d),
    2: (nn.Conv2d, nn.MaxPool2d, nn.BatchNorm2d),
    3: (nn.Conv3d, nn.MaxPool3d, nn.BatchNorm3d),
}


class PictureReader(nn.Module):
    """Two convolutions and a linear layer: (B, colours, side ** axes), row by row -> (B, width)."""

    def __init__(self, colours: int, side: int, channels: int, width: int, axes: int = 2) -> None:
        super().__init__()
        self.shape, self.layers = (side,) * axes, nn.Sequential()
        convolution, pool, norm = LAYERS_BY_AXES[axes]
        for inputs, outputs in ((colours, channels), (channels, 2 * channels)):
            is_halved = side > MAX_UNPOOLED_SIDE
            stride = 2 if is_halved and axes == 3 else 1  # a stride takes an eighth of pooling's time
            self.layers.append(convolution(inputs, outputs, 3, stride=stride, padding=1, bias=False))
            if is_halved and stride == 1:
                self.layers.append(pool(2, ceil_mode=True))
            if is_halved:
                side = math.ceil(side / 2)
            self.layers.extend([norm(outputs), nn.ReLU()])
        self.head = nn.Sequential(nn.Linear(2 * channels * side**axes, width), nn.ReLU())

    def forward(self, values: Tensor) -> Tensor:
        pictures = values.mT.contiguous().unflatten(1, self.shape).movedim(-1, 1)
        return self.head(self.layers(pictures).movedim(1, -1).flatten(1))


def orientations(side: int, axes: int, symmetries: str) -> Tensor:
    """Return (orientations, side ** axes): the order of a grid's points under each symmetry."""
    grid = torch.arange(side**axes).view([side] * axes)
    orders = permutations(range(axes)) if symmetries == "all" else [range(axes)]
    flips = product([False] if symmetries == "none" else [False, True], repeat=axes)
    grids = [
        grid.permute(*order).flip([axis for axis in range(axes) if is_flipped[axis]])
        for order, is_flipped in product(orders, flips)
    ]
    return torch.stack(grids).flatten(1)
