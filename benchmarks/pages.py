"""The size of each job's page on many networks, and the time until all of it is drawn."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.browser import chromium, opened

STEPS = 4
EXPERIMENT = """
zoo:
  name: folder
  source: sweep
  labels: labels.csv
  target: accuracy
  architecture: {family: mlp, activation: relu}
methods: {hiddenprobe-cached: {size: small, head: neural}, statnn: {size: small}}
train: {epochs: 5}
"""


def write_sweep(folder: Path, count: int, inputs: int = 8, trained: int = 200) -> None:
    """Write a sweep as Ray Tune lays one out, of students at some distance from one teacher's function.

    Beside it are inputs for `rank`, and labels that put all but the first `trained` in the test split.
    """
    torch.manual_seed(0)
    points, teacher = torch.rand(2000, inputs) * 2 - 1, nn.Linear(inputs, 3, bias=False)
    targets = teacher(points).detach()
    rows = ["file,accuracy,split,group"]
    for run in range(-(-count // STEPS)):
        width, noise = (16, 32, 48)[run % 3], float(10 ** (-2 + 2 * torch.rand(())))
        hidden, head = nn.Linear(inputs, width), nn.Linear(width, 3)
        model = nn.Sequential(hidden, nn.ReLU(), head).requires_grad_(False)
        trial = (
            folder
            / "sweep"
            / f"train_3f9c1_{run:05d}_{run}_noise={noise:.4f},width={width}_2026-03-14_09-26-53"
        )
        fitted = torch.linalg.lstsq(model[:2](points[:400]), targets[:400]).solution.T
        error, reports = noise * torch.randn_like(fitted), []
        for step in range(min(STEPS, count - run * STEPS)):
            hidden.weight[:] += 0.002 * torch.randn(width, inputs)
            head.weight[:], head.bias[:] = fitted + error / (1 + step), 0
            accuracy = float((model(points).argmax(1) == targets.argmax(1)).float().mean())
            name = f"checkpoint_{step:06d}"
            (trial / name).mkdir(parents=True)
            torch.save(model.state_dict(), trial / name / "model.pt")
            reports.append(
                {"accuracy": accuracy, "training_iteration": step + 1, "checkpoint_dir_name": name}
            )
            split = "test" if run * STEPS >= trained else "train" if run % 4 else "val"
            rows.append(f'"{trial.name}/{name}/model.pt",{accuracy},{split},{run}')
        (trial / "result.json").write_text("\n".join(map(json.dumps, reports)))
        (trial / "params.json").write_text(
            json.dumps({"noise": noise, "width": width, "kind": "ab"[run % 2]})
        )
    np.save(folder / "inputs.npy", points[:128].numpy())
    np.savetxt(folder / "classes.csv", targets[:128].argmax(1), "%d")
    (folder / "labels.csv").write_text("\n".join(rows))
    (folder / "sweep.yaml").write_text(EXPERIMENT)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pages", description=__doc__)
    parser.add_argument("--networks", type=int, default=10_000)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the pages")
    options = parser.parse_args()
    commands = [
        "compare sweep --set=activation=relu --output=compared",
        "rank sweep --set=activation=relu --probes=inputs.npy --probe-labels=classes.csv --output=ranked",
        "run sweep.yaml --executor=inline",
    ]
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        write_sweep(folder, options.networks)
        for command in commands:
            arguments = [sys.executable, "-m", "pipeline", *command.split()]
            subprocess.run(arguments, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        with chromium() as browser:
            for file in sorted(folder.rglob("report.html")):
                started = time.perf_counter()
                with opened(browser, file):
                    seconds = time.perf_counter() - started
                name, megabytes = file.relative_to(folder).parts[0], file.stat().st_size / 1e6
                print(f"{name}: {megabytes:.1f} MB, drawn in {seconds:.1f} s")


if __name__ == "__main__":
    main()
