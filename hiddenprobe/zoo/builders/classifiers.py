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
from hiddenprobe.networks.architecture_table import upload
from hiddenprobe.networks.registry import layout_of
from hiddenprobe.zoo.builders.data import ImageData
from hiddenprobe.zoo.builders.settings import SmallCnnBuild, TransformerBuild
from hiddenprobe.zoo.table import ZooRecord

EXTRAS = {"optimizer": pa.string()} | dict.fromkeys(("lr", "l2", "train_fraction", "init_std"), pa.float64())

STEPS_AT_ONCE = 32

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
    device: torch.device,
    schedule: Callable[[float], float] = lambda progress: 1.0,
) -> Iterator[ZooRecord]:
    """Train the runs as one batch, and yield each one's final weights unless they diverged.

    `schedule` maps the fraction of the steps that are done to a factor on the learning rate.
    """
    layout = layout_of(runs[0].architecture.model_dump_json())
    flat = np.stack([np.concatenate([tensor.ravel() for tensor in run.tensors]) for run in runs])
    weights = torch.tensor(flat, dtype=torch.float32, device=device)
    tensors = [view.requires_grad_() for view in layout.views(weights)]
    lr, l2 = (weights.new_tensor([[run.hyperparameters[name]] for run in runs]) for name in ("lr", "l2"))
    coefficients = weights.new_tensor([OPTIMIZERS[run.hyperparameters["optimizer"]] for run in runs])
    momentum, decay, adaptive = coefficients.T[..., None]
    is_adam = momentum * adaptive > 0

    def flat_mask(flags: Iterable[bool]) -> Tensor:
        pairs = zip(tensors, flags, strict=True)
        return torch.cat([weights.new_full((tensor[0].numel(),), float(flag)) for tensor, flag in pairs])

    trainable_mask = flat_mask(name != "embedding.position" for name in layout.architecture.tensors())
    penalty = 2 * l2 * flat_mask(tensor.ndim > 2 for tensor in tensors)  # biases have none
    exp_avg, exp_avg_sq = torch.zeros_like(weights), torch.zeros_like(weights)
    train_images, train_labels = (
        torch.from_numpy(array).to(device) for array in (data.x_train, data.y_train)
    )

    for step, rows in enumerate(_batch_rows(settings, len(train_images), runs, device), 1):
        logits = forward(tensors, 2 * train_images[rows] - 1, True)
        loss = functional.cross_entropy(logits.mT, train_labels[rows], reduction="sum")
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
        images, labels = (torch.from_numpy(array).to(device) for array in data.test_subset())
        correct, is_sound = labels.new_zeros(len(runs)), weights.isfinite().all(1)
        for batch_images, batch_labels in zip(images.split(64), labels.split(64), strict=True):
            logits = forward(tensors, (2 * batch_images - 1).expand(len(runs), *batch_images.shape), False)
            correct += (logits.argmax(2) == batch_labels).sum(1)
            is_sound &= logits.abs().amax((1, 2)) < 1e6
    results = zip(runs, weights.detach().cpu().numpy(), correct.tolist(), is_sound.tolist(), strict=True)
    for run, run_weights, run_correct, run_is_sound in results:
        if run_is_sound:
            name, accuracy = f"run{run.number:07d}", run_correct / len(labels)
            split = settings.split_of(run.number)
            yield ZooRecord(name, name, split, accuracy, run.architecture, run_weights, run.hyperparameters)


def _batch_rows(
    settings: SmallCnnBuild | TransformerBuild, images: int, runs: Sequence[RunSpec], device: torch.device
) -> Iterator[Tensor]:
    """Yield each step's (runs, batch size) rows. Many steps are drawn at once, or a GPU would wait."""
    sizes = [max(1, int(run.hyperparameters["train_fraction"] * images)) for run in runs]
    for start in range(0, settings.steps, STEPS_AT_ONCE):
        shape = min(STEPS_AT_ONCE, settings.steps - start), settings.batch_size
        rows = [run.rng.integers(size, size=shape) for run, size in zip(runs, sizes, strict=True)]
        yield from upload(np.stack(rows, 1), device)
