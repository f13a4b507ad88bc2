from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from hiddenprobe.api.predicting import TrainedPredictor
from hiddenprobe.api.reading import Network, batch_of, name_of, read
from hiddenprobe.errors import InputError
from hiddenprobe.methods.spec import check_installed, resolve_method
from hiddenprobe.networks import templates
from hiddenprobe.probes.fixed import random_bank
from hiddenprobe.settings import parse
from hiddenprobe.training import loop
from hiddenprobe.training.examples import Examples
from hiddenprobe.zoo.folder.blueprint import Blueprint
from hiddenprobe.zoo.folder.sheets import Sheet
from hiddenprobe.zoo.folder.splits import split_groups
from hiddenprobe.zoo.folder.targets import read_target
from hiddenprobe.zoo.info import ZooInfo

SHARES = {"train": 0.85, "val": 0.15}


def fit(
    networks: Sequence[Network],
    labels: Sequence[float | str | bool] | np.ndarray,
    architecture: Mapping[str, Any],
    *,
    method: str = "hiddenprobe",
    groups: Sequence[object] | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
    **settings: Any,
) -> TrainedPredictor:
    """Train `method` on a zoo that fits in memory. Numbers give regression, and text or booleans classes.

    `architecture` and `settings` take the keys that they do in an experiment file, and a factory may be the
    function itself. The epoch that is kept is the best on 15% of the `groups`, which are not trained on.
    """
    names = [name_of(network, place) for place, network in enumerate(networks)]
    own_groups = [str(each) for each in (range(len(names)) if groups is None else groups)]
    if not len(names) == len(labels) == len(own_groups) or len(set(own_groups)) < 2:
        raise InputError("give a label, and a group if any, for each of at least two networks and groups.")
    rows = {
        place: {"label": each.item() if hasattr(each, "item") else each} for place, each in enumerate(labels)
    }
    values, classes = read_target(Sheet(Path("labels"), rows, ["label"]), "label", None, ".")
    for place in sorted(rows.keys() - values.keys()):
        raise InputError(f"{names[place]} has no label.")

    factory = {"factory": templates.name_of(architecture["factory"])} if "factory" in architecture else {}
    blueprint = parse(Blueprint, {**architecture, **factory}, "architecture")
    loaded = [read(network, name, blueprint) for network, name in zip(networks, names, strict=True)]
    zoo = ZooInfo.of({each.architecture for each in loaded}, classes, [blueprint])
    check_installed(spec := resolve_method(method, settings, zoo=zoo.traits))
    everyone, targets = batch_of(loaded).to(device), np.array(list(values.values()))
    split_of = split_groups(own_groups, targets.tolist(), bool(classes), SHARES, seed)

    def examples(split: str) -> Examples:
        own = np.flatnonzero([split_of[group] == split for group in own_groups])
        return Examples(pa.table({"label": targets[own]}), lambda at: everyone.take(own[at]))

    bank = (
        random_bank(zoo.architecture, getattr(spec.settings, "probes", 0), seed)
        if spec.cached_capture
        else None
    )
    with torch.random.fork_rng([]):
        predictor, train = loop.new_predictor(spec, zoo, bank, seed).to(device), examples("train")
        loop.fit(predictor, train, examples("val"), seed)
    loop.survey(predictor, train)
    return TrainedPredictor(predictor)
