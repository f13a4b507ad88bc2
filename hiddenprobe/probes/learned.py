"""Banks as modules: the generators that train with a readout, and a holder for a fixed bank."""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.methods.settings import ProbingSettings
from hiddenprobe.networks.architectures import Architecture, Shape

CODE = 32  # numbers in a probe's latent code


class FixedProbes(nn.Module):
    def __init__(self, bank: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        for name, route in bank.items():
            self.register_buffer(name, torch.tensor(route))

    def forward(self) -> dict[str, Tensor]:
        return dict(self.named_buffers())


class DirectProbes(nn.Module):
    """The probes are themselves the parameters."""

    def __init__(self, count: int, shape: Shape, bounded: bool) -> None:
        super().__init__()
        self.values = nn.Parameter(torch.randn(count, *shape))
        self.bounded = bounded

    def forward(self) -> dict[str, Tensor]:
        return {"input": self.values.tanh() if self.bounded else self.values}


class ImageGenerator(nn.Module):
    """ProbeGen's deep linear generator: transposed convolutions with nothing between them.

    It doubles from 4x4 until the image fits, and is the published network at 32x32.
    """

    def __init__(self, count: int, shape: Shape, bounded: bool) -> None:
        super().__init__()
        channels, *self.size = shape
        doublings = max(1, math.ceil(math.log2(max(self.size) / 4)))
        widths = [16 * 2**stage for stage in range(doublings, -1, -1)]
        layers = [nn.ConvTranspose2d(CODE, widths[0], 4)]
        layers += [nn.ConvTranspose2d(wide, narrow, 4, 2, 1) for wide, narrow in pairwise(widths)]
        if channels == 1:
            layers.insert(-1, nn.ConvTranspose2d(32, 32, 3, 1, 1))
        self.layers = nn.Sequential(*layers, nn.ConvTranspose2d(16, channels, 3, 1, 1))
        self.codes = nn.Parameter(torch.randn(count, CODE))
        self.bounded = bounded

    def forward(self) -> dict[str, Tensor]:
        if len(self.codes) > CODE + 1:
            # The layers are affine, so the images of the origin and the unit codes determine all others.
            basis = torch.eye(CODE + 1, CODE, dtype=self.codes.dtype, device=self.codes.device)
            drawn = self._draw(basis)
            images = drawn[-1] + torch.tensordot(self.codes, drawn[:-1] - drawn[-1], dims=1)
        else:
            images = self._draw(self.codes)
        return {"input": images.tanh() if self.bounded else images}

    def _draw(self, codes: Tensor) -> Tensor:
        return self.layers(codes[:, :, None, None])[:, :, : self.size[0], : self.size[1]]


def learned_probes(settings: ProbingSettings, architecture: Architecture) -> nn.Module:
    kind = DirectProbes if settings.generator == "direct" else ImageGenerator
    return kind(settings.probes, architecture.input_shape, True)
