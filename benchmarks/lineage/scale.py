"""The time and memory of `hiddenprobe compare` on many small checkpoints, and the kin that it finds."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
import torch
from torch import nn

FAMILY_SIZE = 4


def write_zoo(folder: Path, count: int) -> None:
    """Write random MLPs, in families of which each member is the first plus noise."""
    torch.manual_seed(0)
    for index in range(count):
        if index % FAMILY_SIZE == 0:
            layers = nn.Linear(16, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)
            first = nn.Sequential(*layers).state_dict()
        state = {
            name: tensor + 0.2 * tensor.std() * torch.randn_like(tensor) for name, tensor in first.items()
        }
        torch.save(state, folder / f"{index // FAMILY_SIZE}-{index % FAMILY_SIZE}.pt")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lineage.scale", description=__doc__)
    parser.add_argument("--networks", type=int, default=10_000)
    count = parser.parse_args().networks
    with tempfile.TemporaryDirectory() as zoo, tempfile.TemporaryDirectory() as output:
        write_zoo(Path(zoo), count)
        started = time.perf_counter()
        command = [
            sys.executable,
            "-m",
            "pipeline",
            "compare",
            zoo,
            "--set=activation=relu",
            "--output",
            output,
        ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds, peak = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        table = pl.read_parquet(f"{output}/networks.parquet")
    family, nearest = (table[name].str.extract(r"(\d+)-\d+\.pt$") for name in ("file", "nearest"))
    print(f"{count:,} networks in {seconds:.0f} s and {peak / 1e6:.2f} GB")
    print(
        f"{(family == nearest).sum():,} have kin as their nearest, in {table['family'].n_unique():,} families"
    )


if __name__ == "__main__":
    main()
