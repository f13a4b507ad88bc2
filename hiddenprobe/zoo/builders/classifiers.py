"""Train many classifiers of one shape at once, each with its own hyperparameters and data."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.layout import layout_of
from hiddenprobe.zoo.builders.data import ImageData
from hiddenprobe.zoo.builders.settings import SmallCnnBuild, TransformerBuild
from hiddenprobe.zoo.table import ZooRecord

EXTRAS = {"optimizer": pa.string()} | dict.fromkeys(("lr", "l2", "train_fraction", "init_std"), pa.float64())

# One update rule covers all four: (momentum, decay of the squared gradients, whether it is adaptive).
OPTIMIZERS = {
    "sgd": (0.0, 0.0, 0),
    "momentum": (0.9, 0.0, 0),
    "adam": (0.9, 0.999, 1),
    "rmsprop": (0.0, 0.9, 1),
}

# From stacked tensors, (B, n, channels, H, W) images and whether it is training, to (B, n, classes).
Forward = Callable[[Sequence[Tensor], Tensor, bool], Tensor]


@dataclass(frozen=True)
class RunSpec:
    """One training run: its number in the zoo, initial tensors, hyperparameters and source of batches."""

    number: int
    architecture: Architecture
    tensors: Sequence[np.ndarray]
    # At least the keys of EXTRAS.
    hyperparameters: dict[str, Any]
    rng: np.random.Generator


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def train_together(
    settings: SmallCnnBuild | TransformerBuild,
    data: ImageData,
    runs: Sequence[RunSpec],
    forward: Forward,
    schedule: Callable[[float], float] = lambda progress: 1.0,
) -> Iterator[ZooRecord]:
    """Train the runs as one batch, and yield each one's final weights unless they diverged.

    `schedule` maps the fraction of the steps that are done to a factor on the learning rate.
    """
    layout = layout_of(runs[0].architecture.model_dump_json())
    flat = np.stack([np.concatenate([tensor.ravel() for tensor in run.tensors]) for run in runs])
    weights = torch.tensor(flat, dtype=torch.float32)
    tensors = [view.requires_grad_() for view in layout.views(weights)]
    lr, l2 = (torch.tensor([[run.hyperparameters[name]] for run in runs]) for name in ("lr", "l2"))
    coefficients = torch.tensor([OPTIMIZERS[run.hyperparameters["optimizer"]] for run in runs])
    momentum, decay, adaptive = coefficients.T[..., None]
    is_adam = momentum * adaptive > 0

    def flat_mask(flags: Iterable[bool]) -> Tensor:
        pairs = zip(tensors, flags, strict=True)
        return torch.cat([torch.full((tensor[0].numel(),), float(flag)) for tensor, flag in pairs])

    trainable_mask = flat_mask(name != "embedding.position" for name in layout.architecture.tensors())
    penalty = 2 * l2 * flat_mask(tensor.ndim > 2 for tensor in tensors)  # biases have none
    exp_avg, exp_avg_sq = torch.zeros_like(weights), torch.zeros_like(weights)
    train_sizes = [max(1, int(run.hyperparameters["train_fraction"] * len(data.x_train))) for run in runs]

    for step in range(1, settings.steps + 1):
        batch = np.stack(
            [
                run.rng.integers(size, size=settings.batch_size)
                for run, size in zip(runs, train_sizes, strict=True)
            ]
        )
        logits = forward(tensors, torch.from_numpy(2 * data.x_train[batch] - 1), True)
        loss = functional.cross_entropy(logits.mT, torch.from_numpy(data.y_train[batch]), reduction="sum")
        grads = torch.autograd.grad(loss / settings.batch_size, tensors)
        with torch.no_grad():
            grad = torch.cat([part.flatten(1) for part in grads], 1)
            grad.addcmul_(penalty, weights).mul_(trainable_mask)
            exp_avg.mul_(momentum).add_(grad)
            exp_avg_sq.lerp_(grad.square(), 1 - decay)
            # Plain momentum sums gradients; Adam averages them, and corrects both averages for their start.
            step_scale = torch.where(is_adam, (1 - momentum) / (1 - momentum**step), 1.0)
            square_scale = torch.where(is_adam, 1 / (1 - decay**step), adaptive)
            denominator = (exp_avg_sq * square_scale).sqrt_().add_(1 - adaptive + 1e-8)
            step_size = -lr * step_scale * schedule((step - 0.5) / settings.steps)
            weights.addcdiv_(exp_avg * step_size, denominator)

    with torch.no_grad():
        images, labels = map(torch.from_numpy, data.test_subset())
        batch_logits = [
            forward(tensors, (2 * batch_images - 1).expand(len(runs), *batch_images.shape), False)
            for batch_images in images.split(64)
        ]
        logits = torch.cat(batch_logits, 1)
    for run, run_weights, run_logits in zip(runs, weights.detach().numpy(), logits, strict=True):
        if np.isfinite(run_weights).all() and run_logits.abs().max() < 1e6:
            name, accuracy = f"run{run.number:07d}", int((run_logits.argmax(1) == labels).sum()) / len(labels)
            yield ZooRecord(
                name,
                name,
                settings.split_of(run.number),
                accuracy,
                run.architecture,
                run_weights,
                run.hyperparameters,
            )
