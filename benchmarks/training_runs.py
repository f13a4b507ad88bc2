"""Training runs of small MLPs on the digits, with several checkpoints of each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import Tensor
from torch.nn import functional

ARCHITECTURE = {"family": "mlp", "activation": "relu", "input_range": [0, 1]}
TRAIN_COUNT, BATCH_SIZE = 1300, 64


class Checkpoint(NamedTuple):
    run: int
    state: dict[str, Tensor]
    accuracy: float


def train_runs(
    count: int,
    epochs: int,
    seed: int = 0,
    widths: Sequence[int] = (32,),
    shares_start: bool = False,
    rates: tuple[float, float] = (1e-3, 1e-2),
) -> list[Checkpoint]:
    """Return every epoch of each run, in order of run. The runs take the `widths` in turn."""
    runs = [
        _train(list(range(count))[start :: len(widths)], epochs, width, seed, shares_start, rates)
        for start, width in enumerate(widths[:count])
    ]
    return sorted((each for of_width in runs for each in of_width), key=lambda checkpoint: checkpoint.run)


def _train(
    runs: list[int], epochs: int, width: int, seed: int, shares_start: bool, rates: tuple[float, float]
) -> list[Checkpoint]:
    """Train runs of one width together, each at its own rate and on its own batches."""
    digits, generator = load_digits(), torch.Generator().manual_seed(1000 * seed + width)
    images, classes = torch.tensor(digits.data, dtype=torch.float32) / 16, torch.tensor(digits.target)
    shapes = {"0.weight": (width, 64), "0.bias": (width,), "2.weight": (10, width), "2.bias": (10,)}
    start = {
        name: (2 * torch.rand(1 if shares_start else len(runs), *shape, generator=generator) - 1)
        / (64 if name[0] == "0" else width) ** 0.5
        for name, shape in shapes.items()
    }
    # Adam at a rate of 1 on a change, which is then scaled, is Adam at that scale.
    changes = {name: torch.zeros(len(runs), *shape, requires_grad=True) for name, shape in shapes.items()}
    scales = torch.empty(len(runs)).uniform_(*np.log(rates), generator=generator).exp()
    optimiser = torch.optim.Adam(changes.values(), 1.0, eps=1e-12)

    def weights() -> dict[str, Tensor]:
        return {
            name: start[name] + change * scales.view(-1, *[1] * (change.ndim - 1))
            for name, change in changes.items()
        }

    def logits(inputs: Tensor) -> Tensor:
        first, first_bias, second, second_bias = weights().values()
        return (inputs @ first.mT + first_bias[:, None]).relu() @ second.mT + second_bias[:, None]

    checkpoints = []
    for _ in range(epochs):
        for rows in torch.randint(
            TRAIN_COUNT, (TRAIN_COUNT // BATCH_SIZE, len(runs), BATCH_SIZE), generator=generator
        ):
            optimiser.zero_grad()
            functional.cross_entropy(logits(images[rows]).mT, classes[rows]).backward()
            optimiser.step()
        with torch.no_grad():
            accuracies = (logits(images[TRAIN_COUNT:]).argmax(2) == classes[TRAIN_COUNT:]).double().mean(1)
            stacked = weights()
        for row, run in enumerate(runs):
            state = {name: tensor[row].clone() for name, tensor in stacked.items()}
            checkpoints.append(Checkpoint(run, state, float(accuracies[row])))
    return checkpoints
