"""Train CNNs by the Small CNN Zoo's recipe: one architecture, and random settings for every run."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.families.cnn.architecture import small_cnn
from hiddenprobe.zoo.builders import classifiers
from hiddenprobe.zoo.builders.classifiers import Run, log_uniform
from hiddenprobe.zoo.builders.data import Data
from hiddenprobe.zoo.builders.settings import SmallCnnBuild
from hiddenprobe.zoo.table import ZooRecord

EXTRAS = classifiers.EXTRAS | {"activation": pa.string(), "init": pa.string(), "dropout": pa.float64()}


def train(settings: SmallCnnBuild, data: Data, runs: range) -> Iterator[ZooRecord]:
    drawn = [_draw(settings, data, run) for run in runs]
    # Sorted, the ReLU networks' channels come first and the tanh networks' last.
    drawn.sort(key=lambda run: run.settings["activation"])
    relus = 16 * sum(run.settings["activation"] == "relu" for run in drawn)
    keep = torch.tensor([1 - run.settings["dropout"] for run in drawn]).repeat_interleave(16)[:, None, None]
    noise = np.random.default_rng([settings.seed, runs.start, 1])

    def forward(tensors: Sequence[Tensor], images: Tensor, training: bool) -> Tensor:
        maps = images.transpose(0, 1).flatten(1, 2).contiguous(memory_format=torch.channels_last)
        for weight, bias in zip(tensors[:-2:2], tensors[1::2], strict=False):
            maps = functional.conv2d(maps, weight.flatten(0, 1), bias.flatten(), stride=2, groups=len(drawn))
            relu, tanh = maps.split([relus, maps.shape[1] - relus], 1)
            maps = torch.cat([relu.relu(), tanh.tanh()], 1)
            if training:
                draws = torch.from_numpy(noise.random(maps.permute(0, 2, 3, 1).shape, np.float32)).permute(
                    0, 3, 1, 2
                )
                maps = maps * ((draws < keep) / keep)
        pooled = maps.mean((2, 3)).unflatten(1, (len(drawn), -1)).transpose(0, 1)
        return torch.baddbmm(tensors[-1][:, None], pooled, tensors[-2].mT)

    return classifiers.train_together(settings, data, drawn, forward)


def _draw(settings: SmallCnnBuild, data: Data, number: int) -> Run:
    rng = settings.generator(number)
    activation = str(rng.choice(["relu", "tanh"]))
    init = str(rng.choice(["he", "glorot", "orthogonal", "normal", "truncated"]))
    init_std = log_uniform(rng, 1e-3, 0.5)
    own = {
        "optimizer": str(rng.choice(["sgd", "adam", "rmsprop"])),
        "lr": log_uniform(rng, *settings.lr),
        "l2": log_uniform(rng, 1e-8, 1e-2),
        "dropout": rng.uniform(0, 0.7),
        "train_fraction": float(rng.choice([0.1, 0.25, 0.5, 1.0])),
        **{"activation": activation, "init": init, "init_std": init_std},
    }
    shape = data.x_train.shape[1:]
    cnn = small_cnn(shape[0], min(shape[1:]), activation, len(data.classes)).model_copy(
        update={"input_shape": shape}
    )
    tensors = [
        _kernel(init, init_std, each, rng) if each[1:] else np.zeros(each) for each in cnn.tensors().values()
    ]
    return Run(number, cnn, tensors, own, rng)


def _kernel(init: str, std: float, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    values = rng.normal(size=shape)
    fan_in, fan_out = math.prod(shape[1:]), math.prod(shape) // shape[1]
    if init == "orthogonal":
        left, _, right = np.linalg.svd(values.reshape(shape[0], -1), full_matrices=False)
        return (left @ right).reshape(shape)
    if init == "truncated":
        values = np.fmod(values, 2)
    return values * {"he": math.sqrt(2 / fan_in), "glorot": math.sqrt(2 / (fan_in + fan_out))}.get(init, std)
