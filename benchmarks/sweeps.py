"""The paper's 27-setting sweep of the default readout on Wild-Park-shaped networks, joint and cached."""

import tempfile
import time
from collections import Counter
from itertools import product
from typing import Any

import numpy as np
import torch

from benchmarks.steps import wild_park_cnn
from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.spec import MethodSpec, resolve_method
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.padding import choose_padding
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.probes.fixed import Bank
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.training import data, trainer
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.padded import pad_table
from hiddenprobe.zoo.table import ZooRecord, zoo_table
from hiddenprobe.zoo.traces import trace_table
from stages.probes import ProbesConfig
from stages.sweep.config import SweepConfig

SPLITS = {"train": 32, "val": 8}  # both sides cost in proportion, so a small zoo shows the ratio


def cached_sweep(device: torch.device) -> dict[str, Any]:
    """The cached side runs whole, with its learned bank and its traces. The joint side is one timed epoch,
    times all the sweep's epochs."""
    sweep, rng = SweepConfig(preset="paper"), np.random.default_rng(0)
    choices: list[dict[str, Any]] = [
        dict(zip(part, values, strict=True), epochs=sweep.epochs)
        for part in sweep.space
        for values in product(*(axis.landmarks for axis in part.values()))
    ]
    cnns = {split: [wild_park_cnn(rng) for _ in range(count)] for split, count in SPLITS.items()}
    everyone: Counter[Architecture] = Counter(cnn for own in cnns.values() for cnn in own)
    zoo, padding = ZooInfo.of(everyone, Regression()), choose_padding(everyone, 2.0)

    def fit(method: MethodSpec, data: list[data.SplitDataset], bank: Bank | None = None) -> Predictor:
        predictor = trainer.new_predictor(method, zoo, bank, 0).to(device)
        trainer.fit(predictor, data[0], data[1], 0)
        return predictor

    with tempfile.TemporaryDirectory() as name:
        files = {split: Location.of(name) / f"{split}.parquet" for split in SPLITS}
        tables = {}
        for split, own in cnns.items():
            members = [
                ZooRecord(str(row), "", split, rng.random(), cnn, rng.normal(0, 0.05, cnn.size))
                for row, cnn in enumerate(own)
            ]
            tables[split] = pad_table(zoo_table(members, {}), padding, zoo.max_depth)
            files[split].write(arrow.to_parquet(tables[split]))
        networks = [data.load_networks([file], device) for file in files.values()]

        began, probes = time.perf_counter(), ProbesConfig(kind="learned")
        learner = {"size": probes.size, "epochs": probes.epochs, "probes": probes.count}
        bank = fit(resolve_method(probes.method, learner), networks).bank()
        routes = {route: torch.from_numpy(each).to(device) for route, each in bank.items()}
        cached = resolve_method("hiddenprobe-cached", {})
        capture = cached.cached_capture
        assert capture
        for split, file in files.items():
            file.write(arrow.to_parquet(trace_table(tables[split], routes, capture)))
        traces = [data.load_traces([file], capture, device) for file in files.values()]
        for choice in choices:
            fit(cached.changed(choice), traces, bank)
        ours = time.perf_counter() - began

    began = time.perf_counter()
    fit(resolve_method("hiddenprobe", {"epochs": 1}), networks)
    joint = (time.perf_counter() - began) * sum(choice["epochs"] for choice in choices)
    return {"baseline_ms": 1000 * joint, "ours_ms": 1000 * ours, "baseline_extrapolated": True}
