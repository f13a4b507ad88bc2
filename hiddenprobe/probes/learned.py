"""Banks as modules: the generators that train with a readout, and a holder for a fixed bank."""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.networks.architecture import Shape
from hiddenprobe.probes.fixed import CONTRAST

CODE_SIZE = 32  # numbers in a probe's latent code


class FixedProbes(nn.Module):
    """A bank that does not train. Its routes are buffers, so they are saved with the model."""

    def __init__(self, bank: Mapping[str, np.ndarray]) -> None:
        super().__init__()
        for name, route in bank.items():
            self.register_buffer(name, torch.tensor(route))

    def forward(self) -> dict[str, Tensor]:
        return dict(self.named_buffers())

    def start_from(self, bank: Mapping[str, np.ndarray]) -> None:
        self.load_state_dict({name: torch.tensor(route) for name, route in bank.items()})


class DirectProbes(nn.Module):
    """Probes that are themselves the parameters. If `bounded`, tanh keeps them within [-1, 1]."""

    def __init__(self, shape: Shape, bounded: bool) -> None:
        super().__init__()
        self.points = nn.Parameter(torch.randn(shape))
        self.bounded = bounded

    def forward(self) -> Tensor:
        return self.points.tanh() if self.bounded else self.points


class PyramidProbes(nn.Module):
    """Images as sums over a pyramid, each level half as fine as the last, down to 2x2.

    Trained networks respond to shapes and not to noise, and here one step can move a whole shape.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        sizes = [shape[2:]]
        while max(sizes[-1]) > 2:
            sizes.append(tuple(math.ceil(side / 2) for side in sizes[-1]))
        self.pixels = nn.Parameter(torch.zeros(shape) if len(sizes) > 1 else torch.randn(shape))
        self.coarser = nn.ParameterList(
            torch.randn(*shape[:2], *size) / len(sizes) ** 0.5 for size in sizes[1:]
        )

    @torch.no_grad()
    def diversify(self) -> None:
        """For probes that will not learn: make every second one white noise, and give all a high contrast.

        Shapes show what a network has learned, and noise sets off a trigger of a few pixels.
        """
        self.pixels[1::2].normal_(0, CONTRAST)
        for level in self.coarser:
            level[0::2] *= CONTRAST
            level[1::2] = 0

    def forward(self) -> Tensor:
        upsampled = (
            functional.interpolate(level, self.pixels.shape[2:], mode="bilinear") for level in self.coarser
        )
        return sum(upsampled, self.pixels).tanh()


class ImageGenerator(nn.Module):
    """ProbeGen's deep linear generator: transposed convolutions with nothing between them.

    It doubles from 4x4 until the image fits, and is the published network at 32x32.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        count, channels, *self.size = shape
        doublings = max(1, math.ceil(math.log2(max(self.size) / 4)))
        widths = [16 * 2**stage for stage in range(doublings, -1, -1)]
        layers = [nn.ConvTranspose2d(CODE_SIZE, widths[0], 4)]
        layers += [nn.ConvTranspose2d(wide, narrow, 4, 2, 1) for wide, narrow in pairwise(widths)]
        if channels == 1:
            layers.insert(-1, nn.ConvTranspose2d(32, 32, 3, 1, 1))
        self.layers = nn.Sequential(*layers, nn.ConvTranspose2d(16, channels, 3, 1, 1))
        self.codes = nn.Parameter(torch.randn(count, CODE_SIZE))

    def forward(self) -> Tensor:
        if len(self.codes) > CODE_SIZE + 1:
            # The layers are affine, so the images of the origin and the unit codes determine all others.
            basis = torch.eye(CODE_SIZE + 1, CODE_SIZE, dtype=self.codes.dtype, device=self.codes.device)
            basis_images = self._decode(basis)
            origin, directions = basis_images[-1], basis_images[:-1] - basis_images[-1]
            images = origin + (self.codes @ directions.flatten(1)).view(-1, *origin.shape)
        else:
            images = self._decode(self.codes)
        return images.tanh()

    def _decode(self, codes: Tensor) -> Tensor:
        return self.layers(codes[:, :, None, None])[:, :, : self.size[0], : self.size[1]]


class PointGenerator(nn.Module):
    """ProbeGen's generator of coordinates: two affine maps with nothing between them."""

    def __init__(self, shape: Shape, bounded: bool) -> None:
        super().__init__()
        self.codes = nn.Parameter(torch.randn(shape[0], CODE_SIZE))
        self.layers = nn.Sequential(
            nn.Linear(CODE_SIZE, CODE_SIZE), nn.Linear(CODE_SIZE, math.prod(shape[1:]))
        )
        self.shape, self.bounded = shape, bounded

    def forward(self) -> Tensor:
        points = self.layers(self.codes).view(self.shape)
        return points.tanh() if self.bounded else points


class TokenGenerator(nn.Module):
    """Token probes: a code each, refined by one residual MLP. With `patch`, they tile an image."""

    def __init__(self, shape: Shape, patch: int | None) -> None:
        super().__init__()
        self.size, self.patch = shape[2:], patch
        width = shape[1] * patch**2 if patch else shape[2]
        self.codes = nn.Parameter(torch.randn(shape[0], math.prod(shape[1:]) // width, width))
        self.widen, self.narrow = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        nn.init.xavier_uniform_(self.narrow.weight, gain=0.1)
        nn.init.zeros_(self.narrow.bias)

    def forward(self) -> Tensor:
        tokens = self.codes + self.narrow(functional.gelu(self.widen(self.codes)))
        return functional.fold(tokens.mT, self.size, self.patch, stride=self.patch) if self.patch else tokens


class LearnedProbes(nn.ModuleDict):
    """A bank that trains, with one generator for each route.

    An `input_range` takes the place of [-1, 1], and `scales` multiply the routes that they name.
    """

    def __init__(
        self,
        generators: Mapping[str, nn.Module],
        input_range: tuple[float, float] | None = None,
        scales: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(generators)
        self.input_range, self.scales = input_range, scales or {}

    def forward(self) -> dict[str, Tensor]:
        routes = {name: route() for name, route in self.items()}
        if self.input_range and "input" in routes:
            lowest, highest = self.input_range
            routes["input"] = (lowest + highest) / 2 + (highest - lowest) / 2 * routes["input"]
        return routes | {name: scale * routes[name] for name, scale in self.scales.items()}

    @torch.no_grad()
    def start_from(self, bank: Mapping[str, np.ndarray]) -> None:
        """Set the probes. The generators must be unbounded `DirectProbes` of the bank's shapes."""
        lowest, highest = self.input_range or (-1, 1)
        for name, route in bank.items():
            values = torch.tensor(route) / self.scales.get(name, 1)
            if name == "input":
                values = (values - (lowest + highest) / 2) / ((highest - lowest) / 2)
            self[name].get_parameter("points").copy_(values)
