"""Train vision transformers in the style of the Small Transformer Zoo, without its dropout and cropping."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.core.settings import parse
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.families.transformer.architecture import TransformerArchitecture
from hiddenprobe.networks.families.transformer.forward import embed, hidden_states, logits
from hiddenprobe.zoo.builders import classifiers
from hiddenprobe.zoo.builders.classifiers import RunSpec, log_uniform
from hiddenprobe.zoo.builders.data import ImageData
from hiddenprobe.zoo.builders.settings import TransformerBuild
from hiddenprobe.zoo.table import ZooRecord

EXTRAS = classifiers.EXTRAS


def train(
    settings: TransformerBuild, data: ImageData, runs: range, device: torch.device
) -> Iterator[ZooRecord]:
    """Train the `runs` as one batch, and yield their final weights."""
    shape = {"input_shape": data.x_train.shape[1:], "patch": settings.patch, "outputs": len(data.classes)}
    network = parse(TransformerArchitecture, shape, "zoo.patch")

    def forward(stacked: Sequence[Tensor], images: Tensor, training: bool) -> Tensor:
        tensors = dict(zip(network.tensors(), stacked, strict=True))
        *_, final = hidden_states(network, tensors, embed(network, tensors, images))
        return logits(tensors, final)

    specs = [_draw_run(settings, network, run) for run in runs]
    return classifiers.train_together(settings, data, specs, forward, device, _warmup_then_cosine)


def _draw_run(settings: TransformerBuild, network: TransformerArchitecture, number: int) -> RunSpec:
    rng = settings.generator(number)
    std = rng.uniform(0.1, 0.5)
    hyperparameters = {
        "optimizer": str(rng.choice(list(classifiers.OPTIMIZERS))),
        "lr": log_uniform(rng, *settings.lr),
        "l2": log_uniform(rng, 1e-8, 1e-2),
        "train_fraction": float(rng.choice([0.7, 0.8, 0.9, 1.0])),
        "init_std": std,
    }
    initial_rng = settings.initial_generator(rng)
    tensors = [
        _sinusoidal_positions(shape)
        if name == "embedding.position"
        else initial_rng.normal(0, std if len(shape) > 1 else 0, shape).clip(-2, 2)
        for name, shape in network.tensors().items()
    ]
    return RunSpec(number, network, tensors, hyperparameters, rng)


def _sinusoidal_positions(shape: Shape) -> np.ndarray:
    tokens, width = shape
    angles = np.arange(tokens)[:, None] / 10_000 ** (np.arange(width) // 2 * 2 / width)
    return np.where(np.arange(width) % 2, np.cos(angles), np.sin(angles))


def _warmup_then_cosine(progress: float) -> float:
    return progress / 0.1 if progress < 0.1 else (1 + math.cos(math.pi * (progress - 0.1) / 0.9)) / 2
