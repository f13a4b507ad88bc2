"""The rates that the stages would reach with no overhead, on one thread as a worker has."""

from collections.abc import Callable
from itertools import cycle

import numpy as np
import torch

from benchmarks.steps import time_interleaved
from hiddenprobe.core.storage import Location
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from hiddenprobe.predictor import saved
from hiddenprobe.probes import fixed
from hiddenprobe.training import data, loading
from hiddenprobe.training.optimiser import Optimiser
from hiddenprobe.training.steps import take_step
from stages.workers.devices import use_cpus

CPU = torch.device("cpu")
BATCHES = 32  # different ones, since a mixed zoo's batches differ in cost


def _rate(dataset: data.SplitDataset, batch_size: int, run: Callable[..., object]) -> float:
    """Return the networks a second that `run` handles, on batches that are already assembled."""
    use_cpus(1)  # with a worker's settings for freed memory
    rows = np.random.default_rng(0).integers(len(dataset), size=(BATCHES, batch_size))
    batches = cycle(
        [(dataset.take(batch_rows), torch.tensor(dataset.labels[batch_rows]).float()) for batch_rows in rows]
    )
    run(*next(batches))
    (milliseconds,) = time_interleaved([lambda: [run(*next(batches)) for _ in rows]], CPU, 3, rounds=1)
    return 1000 * rows.size / milliseconds


def _train_files(folder: Location) -> list[Location]:
    """Return up to eight of the train split's files, evenly spread."""
    files = sorted((file for file in folder.children() if file.name.startswith("train-")), key=str)
    return files[:: 1 + len(files) // 8]


def forward_rate(padded_folder: Location, bank_file: Location, capture: Capture) -> float:
    """Return the networks a second of tracing alone."""
    routes = {name: torch.from_numpy(probes) for name, probes in fixed.from_bytes(bank_file.read()).items()}

    def run(networks: NetworkBatch, _: object) -> None:
        trace(networks, routes, capture)

    return _rate(loading.load_networks(_train_files(padded_folder), CPU), 32, run)


def step_rate(fit: Location, inputs: Location) -> float:
    """Return the networks a second of training steps alone, for the predictor in the folder `fit`."""
    predictor = saved.load(fit / "predictor").train()
    optimiser, files, capture = (
        Optimiser(predictor, 10**9),
        _train_files(inputs),
        predictor.method.cached_capture,
    )
    loaded = loading.load_traces(files, capture, CPU) if capture else loading.load_networks(files, CPU)
    return _rate(
        loaded, predictor.method.settings.batch_size, lambda *step: take_step(predictor, optimiser, *step)
    )
