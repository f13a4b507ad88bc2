"""The rates that the stages would reach with nothing around their arithmetic, on one thread like a worker."""

from collections.abc import Callable
from itertools import cycle

import numpy as np
import torch

from benchmarks.steps import interleaved
from hiddenprobe.networks.batch import Networks
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from hiddenprobe.probes import fixed
from hiddenprobe.storage import Location
from hiddenprobe.training import examples, saved
from hiddenprobe.training.loop import take_step
from hiddenprobe.training.optimiser import Optimiser

CPU = torch.device("cpu")
BATCHES = 32  # different ones, since a mixed zoo's batches differ in cost


def _rate(data: examples.Examples, size: int, run: Callable[..., object]) -> float:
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

    def run(networks: Networks, _: object) -> None:
        trace(networks, routes, capture)

    return _rate(examples.load_networks(_train_files(pad), CPU), 32, run)


def step_rate(fit: Location, data: Location) -> float:
    predictor = saved.load(fit / "predictor").train()
    optimiser, files, capture = (
        Optimiser(predictor, 10**9),
        _train_files(data),
        predictor.method.cached_capture,
    )
    loaded = examples.load_traces(files, capture, CPU) if capture else examples.load_networks(files, CPU)
    return _rate(
        loaded, predictor.method.settings.batch_size, lambda *step: take_step(predictor, optimiser, *step)
    )
