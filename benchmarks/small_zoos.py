"""Score the default and three baselines on small samples of a zoo, with no sweep.

Each sample is drawn by groups from the train and validation splits, and 15% of its groups validate. Every
fit is scored on the zoo's whole test split.
"""

import argparse
import json
import time
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import torch

from hiddenprobe.api.stored_runs import StoredRun
from hiddenprobe.core import arrow
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.tasks.registry import task_fields
from hiddenprobe.training import evaluation
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.training.fitting import fit_predictor
from hiddenprobe.training.loading import load_networks
from hiddenprobe.zoo import padded
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.table import LABELS, TRAIN_AND_VAL, SplitSizes, rows_in_split

VAL_SHARE = 0.15
# The baselines' small size suits such zoos. Published trees need more networks to split at all.
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("hiddenprobe", {}),
    "traces only": ("hiddenprobe", {"weight_statistics": False}),
    "probegen": ("probegen", {"size": "small", "epochs": 30, "loss": "standardised-mse"}),
    "statnn": ("statnn", {"size": "small", "epochs": 100, "loss": "standardised-mse"}),
    "lightgbm": ("lightgbm", {"size": "small", "features": "statistics"}),
}


def draw(pool: SplitDataset, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of a train and a validation split that together hold `count` networks."""
    names, groups = np.unique(pool.rows["group"].to_numpy(), return_inverse=True)
    rank = np.random.default_rng(seed).permutation(len(names))[groups]
    rows = np.argsort(rank, kind="stable")[:count]
    validates = rank[rows] < VAL_SHARE * (rank[rows].max() + 1)
    return rows[~validates], rows[validates]


def fit(
    title: str, zoo: ZooInfo, pool: SplitDataset, train: np.ndarray, val: np.ndarray, seed: int
) -> Predictor:
    """Fit one of METHODS on these rows, as on a split that was drawn for it."""
    rows = {"train": train, "val": val, TRAIN_AND_VAL: np.concatenate([train, val])}
    train_groups, val_groups = (len(set(pool.groups[part])) for part in (train, val))
    result = fit_predictor(
        resolve_method(*METHODS[title], zoo=zoo.traits),
        zoo,
        lambda split: pool.subset(rows[split]),
        SplitSizes(len(train), len(val), train_groups, val_groups, is_drawn=True),
        bank=None,
        seed=seed,
        device=torch.device("cpu"),
        scored=(),
        observe=lambda history, done: None,
        fast=False,
    )
    return result.predictor


def measure(
    experiment: str, root: str, counts: list[int], seeds: int, titles: list[str]
) -> Iterator[dict[str, Any]]:
    run = StoredRun(experiment, root)
    files, summary = run.networks()
    zoo, labels = ZooInfo(**summary["zoo"] | task_fields(run.task)), run.labels()
    if labels is None:
        labels = arrow.read(files, padded.SCHEMA, LABELS.names).sort_by("model_id")
    pool, test = (
        load_networks(files, torch.device("cpu"), labels=rows_in_split(labels, split))
        for split in (TRAIN_AND_VAL, "test")
    )
    for count, seed, title in product(counts, range(seeds), titles):
        started = time.process_time()
        predictor = fit(title, zoo, pool, *draw(pool, count, seed), seed)
        seconds, scores = time.process_time() - started, evaluation.evaluate(predictor, test, "test").scores
        score = scores.get("roc_auc", scores[zoo.task.metric])
        yield {
            "networks": count,
            "seed": seed,
            "method": title,
            "score": score,
            "coverage": scores.get("coverage"),
            "seconds": seconds,
        }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.small_zoos", description=__doc__)
    parser.add_argument("experiment", help="one that has run as far as `pad`")
    parser.add_argument("--root", default="runs")
    parser.add_argument("--networks", type=int, nargs="+", default=[30, 100, 300])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args()
    for row in measure(options.experiment, options.root, options.networks, options.seeds, options.methods):
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
