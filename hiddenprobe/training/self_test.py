"""Try a method's training step on random networks, on both paths. `doctor` and the benchmarks use this."""

import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.padding import choose_padding
from hiddenprobe.networks.registry import layout_of
from hiddenprobe.networks.resident import ResidentNetworks
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.training.optimiser import Optimiser
from hiddenprobe.training.steps import Steps
from hiddenprobe.training.trainer import new_predictor
from hiddenprobe.zoo.info import ZooInfo


class RandomZoo(NamedTuple):
    info: ZooInfo
    split: SplitDataset
    device: torch.device


class StepTiming(NamedTuple):
    milliseconds: float
    fallback: str | None  # why the fast path was asked for and not used


def random_zoo(architectures: Sequence[Architecture], device: torch.device) -> RandomZoo:
    """Return a network for each architecture, with random weights and a random label."""
    rng, padding = np.random.default_rng(0), choose_padding(Counter(architectures), 2.0)
    layouts = [layout_of(network.model_dump_json(), padding.slots(network)) for network in architectures]
    weights = []
    for layout in layouts:
        shapes = layout.architecture.tensors().values()
        tensors = [rng.normal(0, (math.prod(shape[1:]) + 1) ** -0.5, math.prod(shape)) for shape in shapes]
        # A sine layer multiplies its weights by its frequency.
        has_sines = "sine" in layout.architecture.activations
        scale = getattr(layout.architecture, "frequency", 1) if has_sines else 1
        weights.append(layout.pad(np.concatenate(tensors, dtype=np.float32) / scale))
    networks = NetworkBatch.of(layouts, weights).to(device)
    rows = pa.table({"model_id": list(map(str, range(len(layouts)))), "label": rng.random(len(layouts))})
    split = SplitDataset(rows, networks.take, take_resident=ResidentNetworks(networks))
    return RandomZoo(ZooInfo.of(set(architectures), Regression()), split, device)


def new_steps(zoo: RandomZoo, method: str, settings: Mapping[str, Any], fast: bool) -> Steps:
    spec = resolve_method(method, settings, zoo=zoo.info.traits)
    predictor = new_predictor(spec, zoo.info, None, 0).to(zoo.device)
    return Steps(predictor, Optimiser(predictor, 10**9), zoo.split, fast)


def full_batches(steps: Steps) -> list[np.ndarray]:
    """Return an epoch's batches, without a short one."""
    size = steps.predictor.method.settings.batch_size
    order = np.random.default_rng(0).permutation(len(steps.train))
    return list(order[: len(order) // size * size].reshape(-1, size))


@exact_float32()
def time_steps(
    zoo: RandomZoo, method: str, settings: Mapping[str, Any], fast: bool, seconds: float
) -> StepTiming:
    """Time whole epochs for at least `seconds`, after one that checks, compiles and warms up."""
    with closing(new_steps(zoo, method, settings, fast)) as steps:
        batch_rows, epochs = full_batches(steps), 0
        steps.run(batch_rows)
        float(steps.loss_sum)  # waits for the device
        start = time.perf_counter()
        while not epochs or time.perf_counter() - start < seconds:
            steps.run(batch_rows)
            float(steps.loss_sum)
            epochs += 1
        return StepTiming(1000 * (time.perf_counter() - start) / (epochs * len(batch_rows)), steps.fallback)
