"""Predict the scores of a Keras Tuner sweep of MLPs, over held-out runs and with no inputs given.

A trial that was resumed from another is in its parent's run. Each draw deals the runs into five folds, and
Kendall's tau is taken over all the networks, each predicted by the fit without its fold. It is then ranked,
from 15 of its scores.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import small_zoos
from benchmarks.ranking.judging import without_inputs
from hiddenprobe.io.batches import batch_of
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.read import read_networks, usable
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.registry import parse_config
from hiddenprobe.tasks.metrics import kendall_tau
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.training.evaluation import evaluate
from hiddenprobe.zoo.info import ZooInfo

FOLDS, RANKING_DRAWS = 5, 20


def read_sweep(folder: Path, config: ArchitectureConfig) -> tuple[ZooInfo, SplitDataset, list[Source]]:
    trials = {file.parent.name: json.loads(file.read_text()) for file in sorted(folder.glob("*/trial.json"))}
    values = {name: trial["hyperparameters"]["values"] for name, trial in trials.items()}

    def run_of(name: str) -> str:
        parent = values[name].get("tuner/trial_id")
        return run_of(f"trial_{parent}") if parent else name

    sources = [
        Source(
            name,
            folder / name / "checkpoint.weights.h5",
            {"activation": values[name].get("activation", "relu")},
        )
        for name in trials
    ]
    log = ReadingLog()
    networks = list(usable(read_networks(sources, config), log))
    print(f"{len(networks)} networks are read, and {len(log.refusals)} are not.")
    names = [network.name for network in networks]
    rows = {
        "model_id": names,
        "group": list(map(run_of, names)),
        "label": [trials[name]["score"] for name in names],
    }
    zoo = ZooInfo.of(
        {each.architecture for each in networks},
        Regression(),
        [each.config for each in networks if each.config],
    )
    readable = [source for source in sources if source.name in names]
    return zoo, SplitDataset(pa.table(rows), batch_of(networks).take), readable


def measure(zoo: ZooInfo, sweep: SplitDataset, title: str, seed: int) -> dict[str, float]:
    fold_of = np.random.default_rng(seed).permutation(sweep.groups.max() + 1)[sweep.groups] % FOLDS
    predictions, covered, started = np.empty(len(sweep)), 0.0, time.process_time()
    for fold in range(FOLDS):
        pool, held_out = sweep.subset(np.flatnonzero(fold_of != fold)), np.flatnonzero(fold_of == fold)
        predictor = small_zoos.fit(title, zoo, pool, *small_zoos.draw(pool, len(pool), seed), seed)
        result = evaluate(predictor, sweep.subset(held_out), "test")
        predictions[held_out] = result.predictions
        covered += np.array(result.scores.get("coverage"), float) * len(held_out)
    seconds = (time.process_time() - started) / FOLDS
    return {
        "tau": kendall_tau(sweep.labels, predictions),
        "coverage": covered / len(sweep),
        "seconds a fit": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_sweeps", description=__doc__)
    parser.add_argument("folder", type=Path, help="the one that holds the trials' folders")
    parser.add_argument("--settings", type=json.loads, default={}, help="of the architecture, as JSON")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--methods", nargs="*", choices=small_zoos.METHODS, default=["default", "statnn"])
    options = parser.parse_args()
    config = parse_config({"family": "mlp", **options.settings})
    zoo, sweep, sources = read_sweep(options.folder, config)
    for title in options.methods:
        draws = [measure(zoo, sweep, title, seed) for seed in range(options.draws)]
        means = {name: round(float(np.mean([draw[name] for draw in draws])), 3) for name in draws[0]}
        print(title, means, "tau by draw:", [round(float(draw["tau"]), 3) for draw in draws], flush=True)
    without_inputs(sources, config, sweep.labels, RANKING_DRAWS)


if __name__ == "__main__":
    main()
