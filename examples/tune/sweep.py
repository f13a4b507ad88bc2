"""An ordinary Ray Tune sweep of MLPs on handwritten digits. Nothing in it knows of HiddenProbe.

python sweep.py FOLDER [TRIALS]
"""

import sys
import tempfile
from itertools import pairwise
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune
from sklearn.datasets import load_digits
from torch import nn

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU, "silu": nn.SiLU}
SPACE = {
    "activation": tune.choice(list(ACTIVATIONS)),
    "width": tune.choice([16, 32, 64]),
    "depth": tune.choice([0, 1, 2, 3]),
    "lr": tune.loguniform(3e-3, 1.0),
}
EPOCHS, TRAINING_IMAGES = 4, 1200


def train(config: dict[str, Any]) -> None:
    pixels, digits = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 8 - 1, dtype=torch.float32), torch.tensor(digits)
    widths = [64, *[config["width"]] * config["depth"]]
    model = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        model.extend([nn.Linear(inputs, outputs), ACTIVATIONS[config["activation"]]()])
    model.append(nn.Linear(widths[-1], 10))
    optimiser = torch.optim.SGD(model.parameters(), config["lr"])
    for _ in range(EPOCHS):
        for batch in torch.randperm(TRAINING_IMAGES).split(32):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimiser.step()
        is_right = model(images[TRAINING_IMAGES:]).argmax(1) == labels[TRAINING_IMAGES:]
        with tempfile.TemporaryDirectory() as folder:
            torch.save(model.state_dict(), Path(folder) / "model.pt")
            checkpoint = tune.Checkpoint.from_directory(folder)
            tune.report({"val_accuracy": is_right.float().mean().item()}, checkpoint=checkpoint)


if __name__ == "__main__":
    output, trials = Path(sys.argv[1]).absolute(), int(sys.argv[2]) if sys.argv[2:] else 60
    ray.init(address="local")  # not a cluster that happens to be running, whose nodes lack this folder
    tune.Tuner(
        train,
        param_space=SPACE,
        tune_config=tune.TuneConfig(num_samples=trials, reuse_actors=True),
        run_config=tune.RunConfig(name=output.name, storage_path=str(output.parent), verbose=0),
    ).fit()
