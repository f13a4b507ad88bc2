"""A small convolutional network that reads an INR's outputs as a picture."""

import math

from torch import Tensor, nn

MAX_UNPOOLED_SIDE = 8  # a map with a longer side is halved


class PictureReader(nn.Module):
    """Two convolutions and a linear layer: (B, colours, side * side), row by row -> (B, width)."""

    def __init__(self, colours: int, side: int, channels: int, width: int) -> None:
        super().__init__()
        self.side, self.layers = side, nn.Sequential()
        for inputs, outputs in ((colours, channels), (channels, 2 * channels)):
            self.layers.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))
            if side > MAX_UNPOOLED_SIDE:
                self.layers.append(nn.MaxPool2d(2, ceil_mode=True))
                side = math.ceil(side / 2)
            self.layers.extend([nn.BatchNorm2d(outputs), nn.ReLU()])
        self.head = nn.Sequential(nn.Linear(2 * channels * side**2, width), nn.ReLU())

    def forward(self, values: Tensor) -> Tensor:
        pictures = values.mT.contiguous().unflatten(1, (self.side, self.side)).permute(0, 3, 1, 2)
        return self.head(self.layers(pictures).permute(0, 2, 3, 1).flatten(1))
