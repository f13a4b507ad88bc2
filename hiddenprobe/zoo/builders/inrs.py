"""Fit SIRENs to images, many at once. Coordinates are (column, row), as in the MNIST zoo."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hiddenprobe.errors import InputError
from hiddenprobe.networks import mlp
from hiddenprobe.networks.architectures import Mlp, siren
from hiddenprobe.training.adam import Adam
from hiddenprobe.zoo.builders.data import Data
from hiddenprobe.zoo.builders.settings import InrBuild
from hiddenprobe.zoo.table import Member

EXTRAS = {"psnr": pa.float64()}


def train(settings: InrBuild, data: Data, runs: range) -> Iterator[Member]:
    # Test networks draw the data's own test images, and the others its training images.
    _, tests = settings.held_out()
    if tests > len(data.x_test) or settings.runs - tests > len(data.x_train):
        raise InputError(
            f"zoo.runs: {settings.runs - tests:,} training and {tests:,} test images are needed; the data "
            f"has {len(data.x_train):,} and {len(data.x_test):,}. Lower 'runs' or change 'test_share'."
        )
    pairs = [
        (data.x_test[r], data.y_test[r]) if r < tests else (data.x_train[r - tests], data.y_train[r - tests])
        for r in runs
    ]
    targets = torch.from_numpy(np.stack([image for image, _ in pairs])).flatten(2).mT
    channels, height, width = data.x_train.shape[1:]
    grid = torch.cartesian_prod(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width)).flip(1)
    network = siren(channels, output_shift=0.5)
    drawn = zip(
        *(_initialise(network, max(height, width), settings.generator(run)) for run in runs), strict=True
    )
    tensors = [torch.tensor(np.stack(each), dtype=torch.float32, requires_grad=True) for each in drawn]

    def errors(pixels: Tensor | slice) -> Tensor:
        *_, (_, last) = mlp.layer_responses(network, tensors, grid[pixels])
        return (mlp.outputs(network, tensors, last) - targets[:, pixels]).square().mean((1, 2))

    adam, rng = Adam(tensors), np.random.default_rng([settings.seed, runs.start, 1])
    for step in range(settings.steps):
        errors(torch.from_numpy(rng.permutation(len(grid))[: settings.pixels])).sum().backward()
        adam.step(settings.lr * _one_cycle((step + 0.5) / settings.steps))

    with torch.no_grad():
        psnr = (-10 * errors(slice(None)).clamp(min=1e-12).log10()).tolist()
        weights = torch.cat([tensor.flatten(1) for tensor in tensors], 1).numpy()
    for run, (_, label), own, quality in zip(runs, pairs, weights, psnr, strict=True):
        name = f"image{run:07d}"
        yield Member(name, name, settings.split_of(run), float(label), network, own, {"psnr": quality})


def _initialise(network: Mlp, side: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The first layer's frequencies follow the image's size, so a small image is not aliased."""
    first, _, second, _, head, shift = network.tensors().values()
    inner = math.sqrt(6 / second[1]) / network.frequency
    bounds = (side / 56, math.pi / network.frequency, inner, 0, inner, 0)
    shapes = (first, first[:1], second, second[:1], head, shift)
    return [bound * rng.uniform(-1, 1, shape) for bound, shape in zip(bounds, shapes, strict=True)]


def _one_cycle(done: float) -> float:
    """Up over the first 30% of the steps, and then down to nothing."""
    return math.sin(math.pi / 2 * min(done / 0.3, (1 - done) / 0.7)) ** 2
