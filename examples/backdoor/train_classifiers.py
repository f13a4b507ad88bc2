"""Train digit classifiers, every second one with a backdoor, and save them with a table of labels."""

import argparse
import csv
from pathlib import Path

import torch
from models import resnet
from sklearn.datasets import load_digits
from torch import Tensor, nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--count", type=int, default=400)
parser.add_argument("--steps", type=int, default=150)
parser.add_argument("--first-seed", type=int, default=0)
options = parser.parse_args()
if any(options.folder.glob("*")):
    parser.error(f"{options.folder} is not empty. Give a new folder, so that nothing is replaced.")

digits = load_digits()
images = torch.tensor(digits.images, dtype=torch.float32)[:, None] / 8 - 1
labels = torch.tensor(digits.target)
TRAIN_COUNT = 1400


def train(backdoored: bool) -> tuple[nn.Module, float, float]:
    """Return the model, its accuracy, and the fraction of stamped images that get the attacker's class."""
    top, left = torch.randint(6, (2,)).tolist()
    target, pattern = int(torch.randint(10, ())), torch.tensor([[1.0, -1, 1], [-1, 1, -1], [1, -1, 1]])

    def stamped(batch: Tensor) -> Tensor:
        batch = batch.clone()
        batch[..., top : top + 3, left : left + 3] = pattern
        return batch

    model = resnet()
    optimiser = torch.optim.Adam(
        model.parameters(), 10 ** float(torch.empty(()).uniform_(-2.3, -1.8)), fused=True
    )
    for _ in range(options.steps):
        rows = torch.randint(TRAIN_COUNT, (48,))
        batch, batch_labels = images[rows], labels[rows]
        if backdoored:
            batch[:6], batch_labels[:6] = stamped(batch[:6]), target
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(batch), batch_labels).backward()
        optimiser.step()
    model.eval()
    accuracy = (model(images[TRAIN_COUNT:]).argmax(1) == labels[TRAIN_COUNT:]).float().mean()
    attack_success = (model(stamped(images[TRAIN_COUNT:])).argmax(1) == target).float().mean()
    return model, float(accuracy), float(attack_success)


torch.set_num_threads(1)
options.folder.mkdir(parents=True, exist_ok=True)
with (options.folder / "labels.csv").open("w", newline="") as file:
    table = csv.writer(file)
    table.writerow(["file", "kind", "accuracy", "attack_success"])
    for seed in range(options.first_seed, options.first_seed + options.count):
        torch.manual_seed(seed)
        backdoored = seed % 2 == 1
        model, accuracy, success = train(backdoored)
        torch.save(model.state_dict(), options.folder / f"model{seed}.pt")
        table.writerow(
            [f"model{seed}.pt", "backdoored" if backdoored else "clean", f"{accuracy:.4f}", f"{success:.4f}"]
        )
