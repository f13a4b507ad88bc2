"""A training step on CUDA: the published way, our plain path, our fast path, and eight fits side by side."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.steps import CASES, PairedSteps, time_interleaved
from hiddenprobe.core.devices import convolution_precision, exact_float32
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.training import self_test, side_by_side

FITS = 8
INR, CNN, WILD_PARK, TRANSFORMER = (
    CASES[name].architecture
    for name in ("inr-probegen", "cnn-probegen", "wp-probegen", "transformer-hiddenprobe")
)


class GpuCase(NamedTuple):
    """`target` is the speed-up aimed for: over the published way where CASES has one, else the plain path."""

    method: str
    architecture: Callable[[np.random.Generator], Architecture]
    target: float


GPU_CASES = {
    "inr-probegen": GpuCase("probegen", INR, 90),
    "inr-hiddenprobe": GpuCase("hiddenprobe-perprobe", INR, 90),
    "inr-default": GpuCase("hiddenprobe", INR, 10),
    "cnn-probegen": GpuCase("probegen", CNN, 40),
    "cnn-hiddenprobe": GpuCase("hiddenprobe-cnn", CNN, 60),
    "cnn-default": GpuCase("hiddenprobe", CNN, 15),
    "wp-probegen": GpuCase("probegen", WILD_PARK, 7),
    "wp-hiddenprobe": GpuCase("hiddenprobe-cnn", WILD_PARK, 8),
    "wp-default": GpuCase("hiddenprobe", WILD_PARK, 13),
    "transformer-hiddenprobe": GpuCase("hiddenprobe-transformer", TRANSFORMER, 4),
    "transformer-default": GpuCase("hiddenprobe", TRANSFORMER, 3),
}


def measure(
    name: str, device: torch.device, seconds: float, networks: int = 1024, **settings: Any
) -> dict[str, Any]:
    """Return the milliseconds of a step each way, and the fast path's speed-up."""
    case, rng = GPU_CASES[name], np.random.default_rng(0)
    zoo = self_test.random_zoo([case.architecture(rng) for _ in range(networks)], device)
    settings = {"precision": "float32", "batch_size": 32, **settings}
    plain, fast = (
        self_test.time_steps(zoo, case.method, settings, is_fast, seconds / 4) for is_fast in (False, True)
    )
    if fast.fallback:
        raise SystemExit(f"{name}: {fast.fallback}")
    published = None
    if name in CASES:
        with exact_float32():
            paired = PairedSteps(CASES[name], device, settings["batch_size"], **settings)
            paired.check()
            with convolution_precision("tf32"):  # PyTorch's default, which the published code keeps
                (published,) = time_interleaved([paired.baseline], device, seconds / 4)
    fits, each = _time_side_by_side(zoo, case.method, settings, seconds / 4)
    times = {"published_ms": published, "plain_ms": plain.milliseconds, "fast_ms": fast.milliseconds}
    ratio = (published or plain.milliseconds) / fast.milliseconds
    return times | {"fits": fits, "each_ms": each, "ratio": ratio, "target": case.target}


def _time_side_by_side(
    zoo: self_test.RandomZoo, method: str, settings: dict[str, Any], seconds: float
) -> tuple[int, float]:
    """Return how many of FITS fits had room, and the milliseconds in which one of them takes a step."""
    step_counts, stop = [0] * FITS, threading.Event()

    def train(number: int) -> None:
        with closing(self_test.new_steps(zoo, method, settings, fast=True)) as steps:
            batch_rows = self_test.full_batches(steps)
            while not stop.is_set():
                steps.run(batch_rows)
                step_counts[number] += len(batch_rows)
                if steps.fallback:
                    raise RuntimeError(steps.fallback)

    with side_by_side.SideBySide(zoo.device, FITS) as fits:
        futures: list[Any] = []
        try:
            while fits.has_room() and not any(future.done() for future in futures):
                futures.append(fits.start(partial(train, len(futures))))
                while not step_counts[len(futures) - 1] and not futures[-1].done():
                    time.sleep(0.01)
            before, start = sum(step_counts), time.perf_counter()
            time.sleep(seconds)
        finally:
            stop.set()
            for future in futures:
                future.result()
    return len(futures), 1000 * (time.perf_counter() - start) / max(1, sum(step_counts) - before)


def show(name: str, row: dict[str, Any]) -> str:
    published = "" if row["published_ms"] is None else f"{row['published_ms']:.2f}"
    return (
        f"{name:24} {published:>12} {row['plain_ms']:9.2f} {row['fast_ms']:8.2f} {row['ratio']:6.1f} "
        f"{row['target']:6g}  {row['each_ms']:.3f} each for {row['fits']}"
    )


HEADER = f"{'case':24} published ms  plain ms  fast ms  ratio target  side by side"
