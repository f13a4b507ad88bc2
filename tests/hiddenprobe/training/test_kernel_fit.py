"""The default method's kernel head, and the choice between it and the neural one."""

import copy
import json

import numpy as np
import pytest
import torch
from scipy.stats import kendalltau
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from torch import nn

import hiddenprobe
from hiddenprobe.methods.probing.hiddenprobe import kernel_fit
from hiddenprobe.methods.probing.hiddenprobe.model import HiddenProbe
from tests.support.models import shifted_mlps

TANH = {"family": "mlp", "activation": "tanh"}
QUICK = {"size": "small", "probes": 16, "picture": 0}


def head_of(predictor, folder):
    predictor.save(folder)
    return json.loads((folder / "predictor.json").read_text())["settings"]["head"]


@pytest.fixture(scope="module")
def zoo():
    networks, labels = shifted_mlps(120)
    return networks, np.array(labels)


def test_the_ridge_equals_refitting_without_each_group():
    rng = np.random.default_rng(0)
    points, groups = rng.normal(size=(40, 3)), rng.integers(15, size=40)
    gram = np.exp(-np.abs(points[:, None] - points).sum(2) / 3)
    targets = np.sin(points[:, :2]) + 0.3 * rng.normal(size=(40, 2))
    models = [KernelRidge(alpha=penalty, kernel="precomputed") for penalty in kernel_fit.PENALTIES]
    held_out = [
        cross_val_predict(model, gram + 1, targets, groups=groups, cv=LeaveOneGroupOut()) for model in models
    ]
    best = np.argmin([np.square(predictions - targets).mean() for predictions in held_out])
    fitted = kernel_fit.ridge(torch.tensor(gram), torch.tensor(targets), groups)
    assert 0 < best < len(models) - 1
    np.testing.assert_allclose(fitted.held_out, held_out[best], atol=1e-9)
    np.testing.assert_allclose(fitted.coefficients, models[best].fit(gram + 1, targets).dual_coef_, atol=1e-9)


@pytest.mark.parametrize("cached", [False, True])
def test_thirty_networks_get_a_kernel_head_that_ranks_others_and_survives_saving(zoo, tmp_path, cached):
    networks, labels = zoo
    predictor = hiddenprobe.fit(networks[:30], 100 + 5 * labels[:30], TANH, cached=cached, epochs=2, **QUICK)
    predicted = predictor.predict(networks[30:]).values
    assert head_of(predictor, tmp_path) == "kernel"
    assert kendalltau(predicted, labels[30:]).statistic > 0.7
    assert np.abs(predicted - 100 - 5 * labels[30:]).mean() < 0.6  # a constant is off by 1.25
    np.testing.assert_array_equal(
        hiddenprobe.load_predictor(tmp_path).predict(networks[30:]).values, predicted
    )


@pytest.mark.parametrize(
    "labelled",
    [
        lambda shift: np.where(shift > 0.5, "high", "low"),
        lambda shift: np.array(["low", "middle", "high"])[(3 * shift).astype(int)],
        lambda shift: np.stack([shift > 0.3, shift > 0.7], 1),
    ],
    ids=["two classes", "three classes", "multilabel"],
)
def test_the_kernel_head_tells_classes(zoo, labelled):
    networks, shifts = zoo
    labels = labelled(shifts)
    predictor = hiddenprobe.fit(networks[:60], labels[:60], TANH, head="kernel", **QUICK)
    predicted = np.array(predictor.predict(networks[60:]).values)
    assert (predicted.astype(labels.dtype) == labels[60:]).mean() > 0.75


def test_the_kernel_head_fits_several_numbers_of_which_some_are_missing(zoo):
    networks, shifts = zoo
    labels = np.stack([shifts, 1000 * (1 - shifts)], 1)
    gappy = np.where(np.arange(120).reshape(60, 2) % 7 == 0, np.nan, labels[:60])
    predicted = (
        hiddenprobe.fit(networks[:60], gappy, TANH, head="kernel", **QUICK).predict(networks[60:]).values
    )
    assert (np.abs(predicted - labels[60:]).mean(0) < 0.5 * labels.std(0)).all()


def test_the_neural_head_stays_when_it_is_clearly_better_and_is_then_unchanged(zoo, monkeypatch, tmp_path):
    networks, labels = zoo
    monkeypatch.setattr(kernel_fit, "MAX_EXAMPLES", 2)
    split = ["train", "val"] * 60
    chosen, neural = (
        hiddenprobe.fit(networks, labels, TANH, split=split, head=head, epochs=15, cached=True, **QUICK)
        for head in ("auto", "neural")
    )
    assert head_of(chosen, tmp_path) == "neural"
    np.testing.assert_array_equal(chosen.predict(networks).values, neural.predict(networks).values)


@pytest.mark.parametrize(("val_groups", "head"), [(19, "kernel"), (20, "neural")])
def test_a_win_among_few_validation_groups_does_not_count(zoo, monkeypatch, tmp_path, val_groups, head):
    networks, labels = (part[: 20 + val_groups] for part in zoo)
    monkeypatch.setattr(HiddenProbe, "_is_clearly_better", lambda *_: True)
    split = ["train"] * 20 + ["val"] * val_groups
    assert head_of(hiddenprobe.fit(networks, labels, TANH, split=split, epochs=1, **QUICK), tmp_path) == head


def test_labels_of_the_test_split_choose_nothing(zoo):
    networks, labels = zoo
    split, scrambled = ["train"] * 30 + ["val"] * 10 + ["test"] * 20, np.r_[labels[:40], 9 - labels[40:60]]
    first, second = (
        hiddenprobe.fit(networks[:60], values, TANH, split=split, epochs=2, **QUICK).predict(networks).values
        for values in (labels[:60], scrambled)
    )
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("head", ["neural", "kernel"])
def test_without_layers_and_weight_statistics_only_the_function_counts(head):
    torch.manual_seed(0)
    networks = [nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2)) for _ in range(20)]
    rescaled = copy.deepcopy(networks)
    for first, _, last in rescaled:
        first.weight.data *= 4
        first.bias.data *= 4
        last.weight.data /= 4

    def change(**settings):
        predictor = hiddenprobe.fit(
            networks, np.arange(20.0), TANH | {"activation": "relu"}, head=head, epochs=2, **QUICK, **settings
        )
        return np.abs(predictor.predict(networks).values - predictor.predict(rescaled).values).max()

    assert change(layers=[], weight_statistics=False) == 0
    assert change(weight_statistics=False) > 0
