"""Fit SIRENs to images, many at once. Coordinates are (column, row), as in the MNIST zoo."""

import math
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hiddenprobe.core.errors import InputError
from hiddenprobe.networks.families.mlp import forward
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture, siren
from hiddenprobe.zoo.builders.data import Data
from hiddenprobe.zoo.builders.fused_adam import FusedAdam
from hiddenprobe.zoo.builders.settings import InrBuild
from hiddenprobe.zoo.table import ZooRecord

EXTRAS = {"psnr": pa.float64()}
BETAS = (0.8, 0.9)  # short memories suit a fit of a hundred steps
WARMUP = 0.1
HEAD_RATE = 4  # no frequency multiplies the last layer, so it takes longer steps
LONGER = (2, 4)  # times the steps, for a fit that falls short of `psnr`


def train(settings: InrBuild, data: Data, runs: range) -> Iterator[ZooRecord]:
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
    images = torch.from_numpy(np.stack([image for image, _ in pairs]))
    network = siren(images.shape[1], output_shift=0.5)
    drawn = [_initialise(network, max(images.shape[2:]), settings.generator(run)) for run in runs]
    starts = [torch.tensor(np.stack(each), dtype=torch.float32) for each in zip(*drawn, strict=True)]
    rng = np.random.default_rng([settings.seed, runs.start, 1])

    weights, psnr = _fit(settings, settings.steps, network, starts, images, rng)
    for longer in LONGER if settings.psnr else ():
        if (short := psnr < settings.psnr).any():
            again = [each[short] for each in starts]
            weights[short], psnr[short] = _fit(
                settings, longer * settings.steps, network, again, images[short], rng
            )
    for run, (_, label), own, quality in zip(runs, pairs, weights.numpy(), psnr.tolist(), strict=True):
        name = f"image{run:07d}"
        yield ZooRecord(name, name, settings.split_of(run), float(label), network, own, {"psnr": quality})


def _fit(
    settings: InrBuild,
    steps: int,
    network: MlpArchitecture,
    starts: Sequence[Tensor],
    images: Tensor,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """Each network's flat weights, and its peak signal-to-noise ratio in dB."""
    targets, tensors = images.flatten(2).mT, [each.clone().requires_grad_() for each in starts]
    grid = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in images.shape[2:])).flip(1)

    def errors(pixels: Tensor | slice) -> Tensor:
        *_, (_, last) = forward.layer_responses(network, tensors, grid[pixels])
        return (forward.outputs(network, tensors, last) - targets[:, pixels]).square().mean((1, 2))

    hidden, head = FusedAdam(tensors[:-2], BETAS), FusedAdam(tensors[-2:], BETAS)
    # Seeing every pixel once before any twice is worth about 5 dB.
    parts = math.ceil(len(grid) / settings.pixels)
    batches = (each for _ in count() for each in np.array_split(rng.permutation(len(grid)), parts))
    for step, pixels in zip(range(steps), batches, strict=False):
        grads = torch.autograd.grad(errors(torch.from_numpy(pixels)).sum(), tensors)
        done = (step + 0.5) / steps
        rate = settings.lr * min(done / WARMUP, (1 - done) / (1 - WARMUP))
        hidden.step(grads[:-2], rate)
        head.step(grads[-2:], HEAD_RATE * rate)
    with torch.no_grad():
        psnr = -10 * errors(slice(None)).clamp(min=1e-12).log10()
        return torch.cat([tensor.flatten(1) for tensor in tensors], 1), psnr


def _initialise(network: MlpArchitecture, side: int, rng: np.random.Generator) -> list[np.ndarray]:
    """The first layer's frequencies follow the image's size, so a small image is not aliased."""
    first, _, second, _, head, shift = network.tensors().values()
    inner = math.sqrt(6 / second[1]) / network.frequency
    bounds = (side / 56, math.pi / network.frequency, inner, 0, inner, 0)
    shapes = (first, first[:1], second, second[:1], head, shift)
    return [bound * rng.uniform(-1, 1, shape) for bound, shape in zip(bounds, shapes, strict=True)]
