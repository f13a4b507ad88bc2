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
from hiddenprobe.zoo.builders.adam import Adam
from hiddenprobe.zoo.builders.data import Data
from hiddenprobe.zoo.builders.settings import WildParkBuild
from hiddenprobe.zoo.table import ZooRecord

EXTRAS = {"step": pa.int32(), "lr": pa.float64(), "depth": pa.int32()}


def train(settings: WildParkBuild, data: Data, runs: range) -> Iterator[ZooRecord]:
    test_images, test_labels = (torch.from_numpy(each) for each in data.for_labels())
    for run in runs:
        rng = settings.generator(run)
        cnn = _draw_architecture(settings, data, rng)
        tensors = _initialise(cnn, rng)
        lr = math.exp(rng.uniform(*np.log(settings.lr)))
        adam = Adam(tensors)
        # One checkpoint from each equal stretch of the run, which spreads the labels.
        stretches = np.array_split(np.arange(1, settings.steps + 1), settings.checkpoints)
        stops = [int(rng.choice(stretch)) for stretch in stretches]
        for step in range(1, stops[-1] + 1):
            batch = rng.integers(len(data.x_train), size=settings.batch_size)
            images, labels = (torch.from_numpy(each[batch]) for each in (data.x_train, data.y_train))
            functional.cross_entropy(_logits(cnn, tensors, images), labels).backward()
            adam.step(lr)
            if step in stops:
                with torch.no_grad():
                    guesses = torch.cat([_logits(cnn, tensors, x).argmax(1) for x in test_images.split(256)])
                    weights = torch.cat([tensor.flatten() for tensor in tensors]).numpy()
                accuracy = int((guesses == test_labels).sum()) / len(guesses)
                group = f"run{run:07d}"
                extras = {"step": step, "lr": lr, "depth": len(cnn.layers)}
                yield ZooRecord(
                    f"{group}/step{step:06d}", group, settings.split_of(run), accuracy, cnn, weights, extras
                )


def _draw_architecture(settings: WildParkBuild, data: Data, rng: np.random.Generator) -> CnnArchitecture:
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
    """He's uniform weights. From PyTorch's smaller default, most runs this short never leave chance."""
    tensors = []
    for weight in list(cnn.tensors().values())[::2]:
        bound = math.prod(weight[1:]) ** -0.5
        tensors += [math.sqrt(6) * rng.uniform(-bound, bound, weight), rng.uniform(-bound, bound, weight[0])]
    return [torch.tensor(values, dtype=torch.float32, requires_grad=True) for values in tensors]


def _logits(cnn: CnnArchitecture, tensors: Sequence[Tensor], images: Tensor) -> Tensor:
    centred = (2 * images - 1).contiguous(memory_format=torch.channels_last)
    *_, (_, last) = looped.layer_maps(cnn, tensors, centred)
    return looped.logits(tensors, last)
