"""Train many classifiers of one shape at once, each with its own optimiser, rate, penalty and data."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.layout import layout_of
from hiddenprobe.zoo.builders.data import Data
from hiddenprobe.zoo.builders.settings import SmallCnnBuild, TransformerBuild
from hiddenprobe.zoo.table import ZooRecord

EXTRAS = {"optimizer": pa.string()} | dict.fromkeys(("lr", "l2", "train_fraction", "init_std"), pa.float64())

# (momentum, decay of the squares, whether it divides by their root)
OPTIMIZERS = {
    "sgd": (0.0, 0.0, 0),
    "momentum": (0.9, 0.0, 0),
    "adam": (0.9, 0.999, 1),
    "rmsprop": (0.0, 0.9, 1),
}

# From stacked tensors, (B, n, channels, H, W) images and whether it is training, to (B, n, classes).
Forward = Callable[[Sequence[Tensor], Tensor, bool], Tensor]


@dataclass(frozen=True)
class Run:
    number: int
    architecture: Architecture
    tensors: Sequence[np.ndarray]
    # At least the keys of EXTRAS.
    settings: dict[str, Any]
    rng: np.random.Generator


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def train_together(
    build: SmallCnnBuild | TransformerBuild,
    data: Data,
    runs: Sequence[Run],
    forward: Forward,
    schedule: Callable[[float], float] = lambda done: 1.0,
) -> Iterator[ZooRecord]:
    """Yield each run's last weights, unless they diverged."""
    layout = layout_of(runs[0].architecture.model_dump_json())
    flat = np.stack([np.concatenate([tensor.ravel() for tensor in run.tensors]) for run in runs])
    weights = torch.tensor(flat, dtype=torch.float32)
    tensors = [view.requires_grad_() for view in layout.views(weights)]
    lr, l2 = (torch.tensor([[run.settings[name]] for run in runs]) for name in ("lr", "l2"))
    momentum, decay, adaptive = torch.tensor([OPTIMIZERS[run.settings["optimizer"]] for run in runs]).T[
        ..., None
    ]
    adam = momentum * adaptive > 0
    trained = {name: name != "embedding.position" for name in layout.architecture.tensors()}
    moving = torch.cat(
        [
            torch.full((view[0].numel(),), float(on))
            for view, on in zip(tensors, trained.values(), strict=True)
        ]
    )
    penalty = 2 * l2 * torch.cat([torch.full((view[0].numel(),), float(view.ndim > 2)) for view in tensors])
    mean, square = torch.zeros_like(weights), torch.zeros_like(weights)
    shares = [max(1, int(run.settings["train_fraction"] * len(data.x_train))) for run in runs]

    for step in range(1, build.steps + 1):
        batch = np.stack(
            [run.rng.integers(share, size=build.batch_size) for run, share in zip(runs, shares, strict=True)]
        )
        logits = forward(tensors, torch.from_numpy(2 * data.x_train[batch] - 1), True)
        loss = functional.cross_entropy(logits.mT, torch.from_numpy(data.y_train[batch]), reduction="sum")
        grads = torch.autograd.grad(loss / build.batch_size, tensors)
        with torch.no_grad():
            grad = torch.cat([each.flatten(1) for each in grads], 1).addcmul_(penalty, weights).mul_(moving)
            mean.mul_(momentum).add_(grad)
            square.lerp_(grad.square(), 1 - decay)
            # Plain momentum sums gradients; Adam averages them, and corrects both averages for their start.
            average = torch.where(adam, (1 - momentum) / (1 - momentum**step), 1.0)
            root = (
                (square * torch.where(adam, 1 / (1 - decay**step), adaptive))
                .sqrt_()
                .add_(1 - adaptive + 1e-8)
            )
            weights.addcdiv_(mean * (-lr * average * schedule((step - 0.5) / build.steps)), root)

    with torch.no_grad():
        images, labels = (torch.from_numpy(each) for each in data.test_subset())
        parts = [forward(tensors, (2 * x - 1).expand(len(runs), *x.shape), False) for x in images.split(64)]
        logits = torch.cat(parts, 1)
    for run, own, scores in zip(runs, weights.detach().numpy(), logits, strict=True):
        if np.isfinite(own).all() and scores.abs().max() < 1e6:
            name, accuracy = f"run{run.number:07d}", int((scores.argmax(1) == labels).sum()) / len(labels)
            yield ZooRecord(
                name, name, build.split_of(run.number), accuracy, run.architecture, own, run.settings
            )
