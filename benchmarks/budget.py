"""How much memory a fit adds to its process, on a trace set held in memory and on one read from disk."""

import math
import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from benchmarks.tables import trace_table
from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.networks.families.mlp.architecture import siren
from hiddenprobe.networks.padding import choose_padding
from hiddenprobe.probes.fixed import random_bank
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.training import loading, trainer
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.padded import pad_table
from hiddenprobe.zoo.table import ZooRecord, zoo_table

NETWORK = siren(1, 0.5)
METHOD = resolve_method("hiddenprobe-cached", {"width": 8, "epochs": 1})
BANK = random_bank(NETWORK, 512, 0)
ROWS, FILES, BUDGET = 500, 24, 128 * 2**20


def write_traces(folder: Location) -> list[Location]:
    """Write FILES trace tables of ROWS random SIRENs each."""
    weights = np.random.default_rng(0).normal(0, 0.03, (ROWS, NETWORK.size))
    records = [
        ZooRecord("", "", "train", float(row_weights[0]), NETWORK, row_weights) for row_weights in weights
    ]
    padded = pad_table(zoo_table(records, {}), choose_padding({NETWORK: 1}, 1), 2)
    assert METHOD.cached_capture
    table = trace_table(padded, {"input": torch.from_numpy(BANK["input"])}, METHOD.cached_capture)
    files = [folder / f"{index}.parquet" for index in range(FILES)]
    for file in files:
        ids = pa.array([f"{file.name}/{row}" for row in range(ROWS)])
        file.write(arrow.to_parquet(table.set_column(0, "model_id", ids)))
    return files


def added_megabytes(files: list[Location], budget: float) -> int:
    """Return how far a fit raises this process's peak memory, with `budget` bytes for its data."""

    def peak_megabytes() -> int:
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1000

    assert METHOD.cached_capture
    torch.set_num_threads(1)
    before, cpu = peak_megabytes(), torch.device("cpu")
    train, val = (
        loading.load_traces(split_files, METHOD.cached_capture, cpu, budget) for split_files in (files, [])
    )
    trainer.fit(trainer.new_predictor(METHOD, ZooInfo.of([NETWORK], Regression()), BANK, 0), train, val, 0)
    return peak_megabytes() - before


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        traces = write_traces(Location.of(name))
        print(f"traces: {sum(Location.of(name).sizes().values()) // 10**6} MB")
        for title, limit in (("held in memory", math.inf), (f"budget of {BUDGET >> 20} MiB", BUDGET)):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(f"{title}: {pool.apply(added_megabytes, (traces, limit))} MB added", flush=True)
