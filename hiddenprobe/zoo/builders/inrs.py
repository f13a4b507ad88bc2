"""Fit SIRENs to images, many at once. Coordinates are (column, row), as in the MNIST zoo."""

import math
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from hiddenprobe.core.errors import InputError
from hiddenprobe.networks.architecture_table import upload
from hiddenprobe.networks.families.mlp import forward
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture, siren
from hiddenprobe.zoo.builders.data import ImageData
from hiddenprobe.zoo.builders.fused_adam import FusedAdam
from hiddenprobe.zoo.builders.settings import InrBuild
from hiddenprobe.zoo.table import ZooRecord

EXTRAS = {"psnr": pa.float64()}
BETAS = (0.8, 0.9)  # short memories suit a fit of a hundred steps
WARMUP_FRACTION = 0.1
HEAD_LR_FACTOR = 4  # no frequency multiplies the last layer, so it takes longer steps
RETRY_STEP_FACTORS = (2, 4)  # for a fit that falls short of `psnr`


def train(settings: InrBuild, data: ImageData, runs: range, device: torch.device) -> Iterator[ZooRecord]:
    """Fit one SIREN to each run's image, and yield it labelled by the image's class."""
    # Test networks draw the data's own test images, and the others its training images.
    _, test_count = settings.held_out()
    train_count = settings.runs - test_count
    if test_count > len(data.x_test) or train_count > len(data.x_train):
        raise InputError(
            f"zoo.runs: {train_count:,} training and {test_count:,} test images are needed; the data "
            f"has {len(data.x_train):,} and {len(data.x_test):,}. Lower 'runs' or change 'test_share'."
        )
    pairs = [
        (data.x_test[run], data.y_test[run])
        if run < test_count
        else (data.x_train[run - test_count], data.y_train[run - test_count])
        for run in runs
    ]
    images = torch.from_numpy(np.stack([image for image, _ in pairs])).to(device)
    network = siren(images.shape[1], output_shift=0.5)
    initial_tensors = [_initialise(network, max(images.shape[2:]), settings.generator(run)) for run in runs]
    initial = [
        torch.tensor(np.stack(arrays), dtype=torch.float32, device=device)
        for arrays in zip(*initial_tensors, strict=True)
    ]
    rng = np.random.default_rng([settings.seed, runs.start, 1])

    weights, psnr = _fit(settings, settings.steps, network, initial, images, rng)
    for factor in RETRY_STEP_FACTORS:
        retry = psnr < settings.psnr
        if not settings.psnr or not retry.any():
            break
        retry_initial = [tensor[retry] for tensor in initial]
        weights[retry], psnr[retry] = _fit(
            settings, factor * settings.steps, network, retry_initial, images[retry], rng
        )
    weights, psnr = weights.cpu(), psnr.cpu()
    for row, (run, (_, label)) in enumerate(zip(runs, pairs, strict=True)):
        name, split, extras = f"image{run:07d}", settings.split_of(run), {"psnr": psnr[row].item()}
        yield ZooRecord(name, name, split, float(label), network, weights[row].numpy(), extras)


def _fit(
    settings: InrBuild,
    steps: int,
    network: MlpArchitecture,
    initial: Sequence[Tensor],
    images: Tensor,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """Return each network's fitted flat weights, and its peak signal-to-noise ratio in dB."""
    targets, tensors = images.flatten(2).mT, [tensor.clone().requires_grad_() for tensor in initial]
    grid = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in images.shape[2:])).flip(1)
    grid = grid.to(images.device)

    def mean_squared_errors(pixels: Tensor | slice) -> Tensor:
        *_, (_, last) = forward.layer_responses(network, tensors, grid[pixels])
        return (forward.outputs(network, tensors, last) - targets[:, pixels]).square().mean((1, 2))

    hidden_optimiser, head_optimiser = FusedAdam(tensors[:-2], BETAS), FusedAdam(tensors[-2:], BETAS)
    # Seeing every pixel once before any twice is worth about 5 dB.
    batches_per_epoch = math.ceil(len(grid) / settings.pixels)
    batches = (
        batch for _ in count() for batch in np.array_split(rng.permutation(len(grid)), batches_per_epoch)
    )
    for step, pixels in zip(range(steps), batches, strict=False):
        grads = torch.autograd.grad(mean_squared_errors(upload(pixels, grid.device)).sum(), tensors)
        progress = (step + 0.5) / steps
        lr = settings.lr * min(progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION))
        hidden_optimiser.step(grads[:-2], lr)
        head_optimiser.step(grads[-2:], HEAD_LR_FACTOR * lr)
    with torch.no_grad():
        psnr = -10 * mean_squared_errors(slice(None)).clamp(min=1e-12).log10()
        return torch.cat([tensor.flatten(1) for tensor in tensors], 1), psnr


def _initialise(network: MlpArchitecture, side: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Draw a SIREN's tensors. Its first frequencies follow the image size, to avoid aliasing."""
    first, _, second, _, head, head_bias = network.tensors().values()
    hidden_bound = math.sqrt(6 / second[1]) / network.frequency
    bounds = (side / 56, math.pi / network.frequency, hidden_bound, 0, hidden_bound, 0)
    shapes = (first, first[:1], second, second[:1], head, head_bias)
    return [bound * rng.uniform(-1, 1, shape) for bound, shape in zip(bounds, shapes, strict=True)]
