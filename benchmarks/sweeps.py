"""The paper's 27-setting sweep of the default readout on Wild-Park-shaped networks, joint and cached."""

import tempfile
import time
from collections import Counter
from itertools import product
from typing import Any

import numpy as np
import torch

from benchmarks.steps import wild_park_cnn
from benchmarks.tables import trace_table
from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.spec import MethodSpec, resolve_method
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.padding import choose_padding
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.training import data, loading, trainer
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.padded import pad_table
from hiddenprobe.zoo.table import ZooRecord, zoo_table
from stages.probes import ProbesConfig
from stages.sweep.config import SweepConfig

SPLITS = {"train": 32, "val": 8}  # both sides cost in proportion, so a small zoo shows the ratio


def cached_sweep(device: torch.device) -> dict[str, Any]:
    """Time the sweep both ways.

    The cached side runs whole, with its learned bank and its traces. The joint side is one timed epoch,
    multiplied by all the sweep's epochs.
    """
    sweep, rng = SweepConfig(preset="paper"), np.random.default_rng(0)
    trials: list[dict[str, Any]] = [
        dict(zip(part, values, strict=True), epochs=sweep.epochs)
        for part in sweep.space
        for values in product(*(axis.landmarks for axis in part.values()))
    ]
    cnns = {split: [wild_park_cnn(rng) for _ in range(count)] for split, count in SPLITS.items()}
    all_cnns: Counter[Architecture] = Counter(cnn for split_cnns in cnns.values() for cnn in split_cnns)
    zoo, padding = ZooInfo.of(all_cnns, Regression()), choose_padding(all_cnns, 2.0)

    def fit(method: MethodSpec, splits: list[data.SplitDataset], bank: Bank | None = None) -> Predictor:
        predictor = trainer.new_predictor(method, zoo, bank, 0).to(device)
        trainer.fit(predictor, splits[0], splits[1], 0)
        return predictor

    with tempfile.TemporaryDirectory() as name:
        files = {split: Location.of(name) / f"{split}.parquet" for split in SPLITS}
        tables = {}
        for split, split_cnns in cnns.items():
            records = [
                ZooRecord(str(row), "", split, rng.random(), cnn, rng.normal(0, 0.05, cnn.size))
                for row, cnn in enumerate(split_cnns)
            ]
            tables[split] = pad_table(zoo_table(records, {}), padding, zoo.max_depth)
            files[split].write(arrow.to_parquet(tables[split]))
        networks = [loading.load_networks([file], device) for file in files.values()]

        start, probes = time.perf_counter(), ProbesConfig(kind="learned")
        learner = {"size": probes.size, "epochs": probes.epochs, "probes": probes.count}
        bank = fit(resolve_method(probes.method, learner), networks).bank()
        routes = {
            route: torch.from_numpy(probes_on_route).to(device) for route, probes_on_route in bank.items()
        }
        cached = resolve_method("hiddenprobe-cached", {})
        capture = cached.cached_capture
        assert capture
        for split, file in files.items():
            file.write(arrow.to_parquet(trace_table(tables[split], routes, capture)))
        traces = [loading.load_traces([file], capture, device) for file in files.values()]
        for trial in trials:
            fit(cached.changed(trial), traces, bank)
        ours = time.perf_counter() - start

    start = time.perf_counter()
    fit(resolve_method("hiddenprobe", {"epochs": 1}), networks)
    joint = (time.perf_counter() - start) * sum(trial["epochs"] for trial in trials)
    return {"baseline_ms": 1000 * joint, "ours_ms": 1000 * ours, "baseline_extrapolated": True}
