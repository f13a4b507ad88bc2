"""The rates that the stages would reach with nothing around their arithmetic, on one thread like a worker."""

from collections.abc import Callable
from itertools import cycle

import numpy as np
import torch

from benchmarks.steps import interleaved
from hiddenprobe.core.storage import Location
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from hiddenprobe.predictor import saved
from hiddenprobe.probes import fixed
from hiddenprobe.training import data
from hiddenprobe.training.optimiser import Optimiser
from hiddenprobe.training.trainer import take_step

CPU = torch.device("cpu")
BATCHES = 32  # different ones, since a mixed zoo's batches differ in cost


def _rate(data: data.SplitDataset, size: int, run: Callable[..., object]) -> float:
    """Networks a second, on batches that are already assembled."""
    torch.set_num_threads(1)
    rows = np.random.default_rng(0).integers(len(data), size=(BATCHES, size))
    batches = cycle([(data.take(each), torch.tensor(data.labels[each]).float()) for each in rows])
    run(*next(batches))
    (milliseconds,) = interleaved([lambda: [run(*next(batches)) for _ in rows]], CPU, 3, rounds=1)
    return 1000 * rows.size / milliseconds


def _train_files(folder: Location) -> list[Location]:
    files = sorted((each for each in folder.children() if each.name.startswith("train-")), key=str)
    return files[:: 1 + len(files) // 8]


def forward_rate(pad: Location, bank: Location, capture: Capture) -> float:
    routes = {name: torch.from_numpy(each) for name, each in fixed.from_bytes(bank.read()).items()}

    def run(networks: NetworkBatch, _: object) -> None:
        trace(networks, routes, capture)

    return _rate(data.load_networks(_train_files(pad), CPU), 32, run)


def step_rate(fit: Location, inputs: Location) -> float:
    predictor = saved.load(fit / "predictor").train()
    optimiser, files, capture = (
        Optimiser(predictor, 10**9),
        _train_files(inputs),
        predictor.method.cached_capture,
    )
    loaded = data.load_traces(files, capture, CPU) if capture else data.load_networks(files, CPU)
    return _rate(
        loaded, predictor.method.settings.batch_size, lambda *step: take_step(predictor, optimiser, *step)
    )
