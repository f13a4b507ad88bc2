"""Train CNNs in the style of CNN Wild Park: every run draws its own architecture."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.families.cnn import looped
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture, Conv
from hiddenprobe.zoo.builders.data import ImageData
from hiddenprobe.zoo.builders.fused_adam import FusedAdam
from hiddenprobe.zoo.builders.settings import WildParkBuild
from hiddenprobe.zoo.table import ZooRecord

EXTRAS = {"step": pa.int32(), "lr": pa.float64(), "depth": pa.int32()}
EVALUATION_BATCH_SIZE = 256
PREFETCH_BYTES = 2**20  # of training images, gathered and normalised in one go


def train(settings: WildParkBuild, data: ImageData, runs: range, device: torch.device) -> Iterator[ZooRecord]:
    """Train the `runs` one by one, and yield each checkpoint labelled by its test accuracy.

    It ignores `device`: one network this small would leave a GPU idle.
    """
    test_images, test_labels = data.test_subset()
    test_batches = _normalised(test_images).split(EVALUATION_BATCH_SIZE)
    for run in runs:
        rng = settings.generator(run)
        cnn = _draw_architecture(settings, data, rng)
        parameters = _initialise(cnn, rng)
        lr = math.exp(rng.uniform(*np.log(settings.lr)))
        optimiser = FusedAdam(parameters)
        # One checkpoint from each equal stretch of the run, which spreads the labels.
        stretches = np.array_split(np.arange(1, settings.steps + 1), settings.checkpoints)
        checkpoint_steps = [int(rng.choice(stretch)) for stretch in stretches]
        batches = _training_batches(data, settings.batch_size, checkpoint_steps[-1], rng)
        for step, (images, labels) in enumerate(batches, 1):
            loss = functional.cross_entropy(_logits(cnn, parameters, images), labels)
            optimiser.step(torch.autograd.grad(loss, parameters), lr)
            if step not in checkpoint_steps:
                continue
            with torch.inference_mode():
                predicted = torch.cat([_logits(cnn, parameters, batch).argmax(1) for batch in test_batches])
                weights = torch.cat([parameter.flatten() for parameter in parameters]).numpy()
            accuracy = int((predicted.numpy() == test_labels).sum()) / len(test_labels)
            group = f"run{run:07d}"
            extras = {"step": step, "lr": lr, "depth": len(cnn.layers)}
            name = f"{group}/step{step:06d}"
            yield ZooRecord(name, group, settings.split_of(run), accuracy, cnn, weights, extras)


def _training_batches(
    data: ImageData, batch_size: int, steps: int, rng: np.random.Generator
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the images and labels of each step, drawn with replacement."""
    steps_at_once = max(1, PREFETCH_BYTES // (batch_size * data.x_train[0].nbytes))
    for start in range(0, steps, steps_at_once):
        rows = rng.integers(len(data.x_train), size=min(steps_at_once, steps - start) * batch_size)
        images, labels = _normalised(data.x_train[rows]), torch.from_numpy(data.y_train[rows])
        yield from zip(images.split(batch_size), labels.split(batch_size), strict=True)


def _normalised(images: np.ndarray) -> Tensor:
    """Map pixels from [0, 1] to [-1, 1], in channels-last memory."""
    return (2 * torch.from_numpy(images) - 1).contiguous(memory_format=torch.channels_last)


def _draw_architecture(settings: WildParkBuild, data: ImageData, rng: np.random.Generator) -> CnnArchitecture:
    layers = []
    for depth in range(rng.integers(*settings.depth, endpoint=True)):
        kernel = int(rng.choice(settings.kernels))
        residual = int(rng.integers(-1, max(depth - 1, 0)))  # none, or a layer at least two back
        layers.append(
            Conv(
                width=int(rng.choice(settings.widths)),
                kernel=kernel,
                padding=kernel // 2,
                activation=settings.activations[rng.integers(len(settings.activations))],
                residual=None if residual < 0 else residual,
            )
        )
    return CnnArchitecture(
        input_shape=data.x_train.shape[1:], layers=tuple(layers), outputs=len(data.classes)
    )


def _initialise(cnn: CnnArchitecture, rng: np.random.Generator) -> list[Tensor]:
    """Draw He-uniform weights. From PyTorch's smaller default, most runs this short never beat chance."""
    tensors = []
    for shape in list(cnn.tensors().values())[::2]:
        bound = math.prod(shape[1:]) ** -0.5
        tensors += [math.sqrt(6) * rng.uniform(-bound, bound, shape), rng.uniform(-bound, bound, shape[0])]
    return [torch.tensor(values, dtype=torch.float32, requires_grad=True) for values in tensors]


def _logits(cnn: CnnArchitecture, parameters: Sequence[Tensor], images: Tensor) -> Tensor:
    *_, (_, last_maps) = looped.layer_maps(cnn, parameters, images)
    return looped.logits(parameters, last_maps)
