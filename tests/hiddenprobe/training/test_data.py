"""A split computes each set of fixed features once, however many fits use it."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from hiddenprobe.methods.build import build_model
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.training import data, trainer
from hiddenprobe.training.data import SplitDataset
from tests.support.zoos import alike, batch_of, info_of, random_transformers

MODULES = random_transformers(0, 6)
ZOO = info_of(MODULES)


def counting_split(modules=MODULES):
    """Return a split, and a list that gains an item whenever its networks are read."""
    networks, reads = batch_of(modules).to(torch.float32), []

    def take(rows):
        reads.append(rows)
        return networks.take(rows)

    return SplitDataset(pa.table({"label": np.linspace(0, 1, len(modules))}), take), reads


def model_of(name, zoo=ZOO, **settings):
    return build_model(resolve_method(name, {"size": "small", **settings}), zoo)


def features_for(split, model):
    return split.prepared_for(model).take(np.arange(len(split)))


def test_fits_at_other_learning_rates_and_seeds_share_features_and_keep_their_results():
    def curve(split, lr, seed):
        method = resolve_method("statnn", {"width": 4, "epochs": 2, "lr": lr})
        return trainer.fit(trainer.new_predictor(method, ZOO, None, seed), split, split, seed).curve

    split, reads = counting_split()
    for lr, seed in ((0.01, 0), (0.1, 0), (0.01, 1)):
        assert curve(split, lr, seed) == curve(counting_split()[0], lr, seed)
    assert len(reads) == 1


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("statnn", {}), ("lightgbm", {"features": "statistics"})),  # only StatNN also reads the embedding
        (("lightgbm", {"features": "weights"}), ("lightgbm", {"features": "statistics"})),
        (("statnn", {}), ("statnn", {"zoo": info_of(random_transformers(0, 1, blocks=3))})),
        (("lightgbm", {}), ("lightgbm", {"zoo": info_of(random_transformers(0, 1, inner=9))})),
    ],
)
def test_other_features_are_never_reused(first, second):
    split, _ = counting_split()
    first_model, second_model = (model_of(name, **settings) for name, settings in (first, second))
    first_features, second_features = features_for(split, first_model), features_for(split, second_model)

    assert first_features.shape != second_features.shape
    assert torch.equal(second_features, features_for(counting_split()[0], second_model))
    assert split.nbytes == first_features.nbytes + second_features.nbytes


def test_methods_with_the_same_features_share_them():
    modules = alike("mlp", ["tanh"], 4)
    (split, reads), zoo = counting_split(modules), info_of(modules)
    split.prepared_for(model_of("statnn", zoo))
    split.prepared_for(model_of("random-forest", zoo, features="statistics"))
    assert len(reads) == 1


def test_the_least_recently_used_features_make_room(monkeypatch):
    monkeypatch.setattr(data, "MAX_FEATURE_SETS", 2)
    split, reads = counting_split()
    first = model_of("statnn")
    second = model_of("lightgbm")
    third = model_of("lightgbm", features="statistics")
    for model in (first, second, first, third, first):
        split.prepared_for(model)
    assert split.nbytes == features_for(split, first).nbytes + features_for(split, third).nbytes
    assert len(reads) == 3


def test_a_model_without_fixed_features_is_given_the_split_itself():
    split, reads = counting_split()
    assert split.prepared_for(model_of("mlp")) is split
    assert (reads, split.nbytes) == ([], 0)
