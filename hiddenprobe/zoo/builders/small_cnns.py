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
from hiddenprobe.zoo.builders.classifiers import Forward, RunSpec, log_uniform
from hiddenprobe.zoo.builders.data import ImageData
from hiddenprobe.zoo.builders.settings import SmallCnnBuild
from hiddenprobe.zoo.table import ZooRecord

EXTRAS = classifiers.EXTRAS | {"activation": pa.string(), "init": pa.string(), "dropout": pa.float64()}


def train(settings: SmallCnnBuild, data: ImageData, runs: range, device: torch.device) -> Iterator[ZooRecord]:
    """Train the `runs` side by side, and yield their final weights."""
    specs = [_draw_run(settings, data, run) for run in runs]
    # Sorted, the ReLU networks come first and the tanh networks last.
    specs.sort(key=lambda run: run.hyperparameters["activation"])
    dropout_rng = np.random.default_rng([settings.seed, runs.start, 1])
    if device.type == "cpu":
        forward = grouped_forward(specs, dropout_rng)
    else:
        forward = patch_forward(specs, torch.Generator(device).manual_seed(int(dropout_rng.integers(2**62))))
    return classifiers.train_together(settings, data, specs, forward, device)


def grouped_forward(specs: Sequence[RunSpec], dropout_rng: np.random.Generator) -> Forward:
    """Return the networks as the groups of one convolution, which suits the few that a CPU trains at once."""
    relu_channels = 16 * sum(run.hyperparameters["activation"] == "relu" for run in specs)
    keep_probability = _keep_probabilities(specs).repeat_interleave(16)[:, None, None]

    def forward(tensors: Sequence[Tensor], images: Tensor, training: bool) -> Tensor:
        maps = images.transpose(0, 1).flatten(1, 2).contiguous(memory_format=torch.channels_last)
        for weight, bias in zip(tensors[:-2:2], tensors[1::2], strict=False):
            maps = functional.conv2d(maps, weight.flatten(0, 1), bias.flatten(), stride=2, groups=len(specs))
            relu, tanh = maps.split([relu_channels, maps.shape[1] - relu_channels], 1)
            maps = torch.cat([relu.relu(), tanh.tanh()], 1)
            if training:
                channels_last = dropout_rng.random(maps.permute(0, 2, 3, 1).shape, np.float32)
                draws = torch.from_numpy(channels_last).permute(0, 3, 1, 2)
                maps = maps * ((draws < keep_probability) / keep_probability)
        pooled = maps.mean((2, 3)).unflatten(1, (len(specs), -1)).transpose(0, 1)
        return torch.baddbmm(tensors[-1][:, None], pooled, tensors[-2].mT)

    return forward


def patch_forward(specs: Sequence[RunSpec], generator: torch.Generator) -> Forward:
    """Return the networks as batched products on patches. cuDNN is slow with thousands of groups."""
    relu_count = sum(run.hyperparameters["activation"] == "relu" for run in specs)
    keep_probability = _keep_probabilities(specs).to(generator.device).view(-1, 1, 1, 1, 1)

    def forward(tensors: Sequence[Tensor], images: Tensor, training: bool) -> Tensor:
        maps = images.movedim(2, -1)  # (runs, images, H, W, channels)
        for weight, bias in zip(tensors[:-2:2], tensors[1::2], strict=False):
            patches = maps.unfold(2, 3, 2).unfold(3, 3, 2)
            products = torch.baddbmm(bias[:, None], patches.flatten(4).flatten(1, 3), weight.flatten(2).mT)
            maps = torch.cat([products[:relu_count].relu(), products[relu_count:].tanh()])
            maps = maps.unflatten(1, patches.shape[1:4])
            if training:
                draws = torch.rand(maps.shape, generator=generator, device=maps.device)
                maps = maps * ((draws < keep_probability) / keep_probability)
        return torch.baddbmm(tensors[-1][:, None], maps.mean((2, 3)), tensors[-2].mT)

    return forward


def _keep_probabilities(specs: Sequence[RunSpec]) -> Tensor:
    return torch.tensor([1 - run.hyperparameters["dropout"] for run in specs])


def _draw_run(settings: SmallCnnBuild, data: ImageData, number: int) -> RunSpec:
    rng = settings.generator(number)
    activation = str(rng.choice(["relu", "tanh"]))
    init = str(rng.choice(["he", "glorot", "orthogonal", "normal", "truncated"]))
    init_std = log_uniform(rng, 1e-3, 0.5)
    hyperparameters = {
        "optimizer": str(rng.choice(["sgd", "adam", "rmsprop"])),
        "lr": log_uniform(rng, *settings.lr),
        "l2": log_uniform(rng, 1e-8, 1e-2),
        "dropout": rng.uniform(0, 0.7),
        "train_fraction": float(rng.choice([0.1, 0.25, 0.5, 1.0])),
        "activation": activation,
        "init": init,
        "init_std": init_std,
    }
    input_shape = data.x_train.shape[1:]
    cnn = small_cnn(input_shape[0], min(input_shape[1:]), activation, len(data.classes))
    cnn = cnn.model_copy(update={"input_shape": input_shape})
    initial_rng = settings.initial_generator(rng)
    tensors = [
        _initial_weight(init, init_std, shape, initial_rng) if len(shape) > 1 else np.zeros(shape)
        for shape in cnn.tensors().values()
    ]
    return RunSpec(number, cnn, tensors, hyperparameters, rng)


def _initial_weight(init: str, std: float, shape: Shape, rng: np.random.Generator) -> np.ndarray:
    values = rng.normal(size=shape)
    fan_in, fan_out = math.prod(shape[1:]), math.prod(shape) // shape[1]
    if init == "orthogonal":
        left, _, right = np.linalg.svd(values.reshape(shape[0], -1), full_matrices=False)
        return (left @ right).reshape(shape)
    if init == "truncated":
        values = np.fmod(values, 2)
    return values * {"he": math.sqrt(2 / fan_in), "glorot": math.sqrt(2 / (fan_in + fan_out))}.get(init, std)
