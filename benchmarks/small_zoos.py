"""Score the default and three baselines on small samples of a zoo, with no sweep.

Each sample is drawn by groups from the train and validation splits, and 15% of its groups validate. Every
fit is scored on the zoo's whole test split.
"""

import argparse
import copy
import json
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch

from hiddenprobe.api.stored_runs import StoredRun
from hiddenprobe.methods.probing.hiddenprobe.model import HiddenProbe
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.training import evaluation, trainer
from hiddenprobe.training.data import SplitDataset
from hiddenprobe.training.loading import load_networks
from hiddenprobe.zoo.info import ZooInfo

VAL_SHARE = 0.15
# The baselines' small size suits such zoos. Published trees need more networks to split at all.
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "default": ("hiddenprobe", {}),
    "probegen": ("probegen", {"size": "small", "epochs": 30, "loss": "standardised-mse"}),
    "statnn": ("statnn", {"size": "small", "epochs": 100, "loss": "standardised-mse"}),
    "lightgbm": ("lightgbm", {"size": "small", "features": "statistics"}),
}


def draw(pool: SplitDataset, count: int, seed: int) -> list[SplitDataset]:
    """Return a train and a validation split that together hold `count` networks."""
    names, groups = np.unique(pool.rows["group"].to_numpy(), return_inverse=True)
    rank = np.random.default_rng(seed).permutation(len(names))[groups]
    rows = np.argsort(rank, kind="stable")[:count]
    validates = rank[rows] < VAL_SHARE * (rank[rows].max() + 1)
    return [
        SplitDataset(pool.rows.take(part), cast(NetworkBatch, pool.take(part)).take)
        for part in (rows[~validates], rows[validates])
    ]


def fits(zoo: ZooInfo, train: SplitDataset, val: SplitDataset, seed: int) -> Iterator[tuple[str, Predictor]]:
    for title, (name, settings) in METHODS.items():
        predictor = trainer.new_predictor(resolve_method(name, settings, zoo=zoo.traits), zoo, None, seed)
        history = trainer.fit(predictor, train, val, seed)
        if name == "hiddenprobe":  # the setting does not change the neural head, so that is trained once
            twin = copy.deepcopy(predictor)
            twin.method = twin.method.changed({"weight_statistics": False})
            cast(HiddenProbe, twin.model).reads_weights = False
            evaluation.finish(twin, history, train, val)
            yield "traces only", twin
        evaluation.finish(predictor, history, train, val)
        yield title, predictor


def measure(experiment: str, root: str, counts: list[int], seeds: int) -> Iterator[dict[str, Any]]:
    files, summary = StoredRun(experiment, root).networks()
    zoo = ZooInfo(**summary["zoo"])
    pool, test = (
        load_networks([file for file in files if file.name.startswith(splits)], torch.device("cpu"))
        for splits in (("train", "val"), ("test",))
    )
    for count in counts:
        for seed in range(seeds):
            train, val = draw(pool, count, seed)
            for title, predictor in fits(zoo, train, val, seed):
                scores = evaluation.evaluate(predictor, test, "test").scores
                score, is_kernel = (
                    scores.get("roc_auc", scores[zoo.task.metric]),
                    predictor.method.dump().get("head") == "kernel",
                )
                yield {"networks": count, "seed": seed, "method": title, "kernel": is_kernel, "score": score}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.small_zoos", description=__doc__)
    parser.add_argument("experiment", help="one that has run as far as `pad`")
    parser.add_argument("--root", default="runs")
    parser.add_argument("--networks", type=int, nargs="+", default=[30, 100, 300])
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    for row in measure(options.experiment, options.root, options.networks, options.seeds):
        print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
