"""The default method's kernel head, and the choice between it and the neural one."""

import copy
import json

import numpy as np
import pytest
import torch
from scipy.stats import kendalltau, rankdata
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from torch import nn

import hiddenprobe
from benchmarks.training_runs import ARCHITECTURE, train_runs
from hiddenprobe.methods.probing.hiddenprobe import kernel_fit, model, ranks, settings
from hiddenprobe.methods.probing.hiddenprobe.model import HiddenProbe
from hiddenprobe.methods.probing.hiddenprobe.ridge import Ridge
from hiddenprobe.training import trainer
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
    ridge, targets = Ridge(torch.tensor(gram), groups), torch.tensor(targets)
    np.testing.assert_allclose(ridge.held_out(targets, kernel_fit.PENALTIES), held_out, atol=1e-9)
    penalty, _ = ridge.best(targets, kernel_fit.PENALTIES)
    assert 0 < best == kernel_fit.PENALTIES.index(penalty) < len(models) - 1
    expected = models[best].fit(gram + 1, targets).dual_coef_
    np.testing.assert_allclose(ridge.coefficients(targets, penalty), expected, atol=1e-9)


def test_ranks_are_scipys_and_map_back_to_the_labels_without_ties():
    labels = np.round(np.random.default_rng(0).lognormal(0, 2, (40, 2)), 1)
    knots = ranks.knots_of(labels)
    as_ranks = ranks.to_ranks(labels, knots)
    np.testing.assert_allclose(as_ranks, ((rankdata(labels, axis=0) - 0.5) / 40 - 0.5) * 12**0.5, atol=0.06)
    np.testing.assert_allclose(ranks.to_labels(torch.tensor(as_ranks), knots), labels, atol=1e-4)
    assert (ranks.to_labels(torch.linspace(-3, 3, 500)[:, None].repeat(1, 2), knots).diff(dim=0) > 0).all()


def test_ranks_are_chosen_for_a_label_with_a_long_tail_and_predictions_keep_its_units(zoo):
    networks, shifts = zoo
    labels = np.exp(12 * shifts)
    predictor = hiddenprobe.fit(networks[:60], labels[:60], TANH, **QUICK)
    predicted = predictor.predict(networks[60:]).values
    assert predictor._predictor.model.readout.knots.numel()
    assert kendalltau(predicted, labels[60:]).statistic > 0.75
    assert np.median(np.abs(np.log(predicted.clip(min=1e-3) / labels[60:]))) < 1.2


def test_a_groups_validation_predictions_owe_nothing_to_its_own_labels(zoo):
    networks, labels = zoo[0][:30], zoo[1][:30]
    groups = np.arange(30) // 2

    def held_out(labels):
        predictor = hiddenprobe.fit(networks, labels, TANH, groups=groups, **QUICK)._predictor
        return predictor.decode(predictor.model.held_out.raw)

    moved = np.abs(held_out(np.where(groups == 3, 1 - labels, labels)) - held_out(labels))
    assert np.sort(moved)[:2].max() < 1e-5 < 1e-4 < np.sort(moved)[2]


def test_a_small_zoo_takes_no_gradient_step_and_ten_groups_give_an_interval(zoo, monkeypatch):
    networks, labels = zoo
    monkeypatch.setattr(trainer, "_TrainingLoop", lambda *_: pytest.fail("the neural head was trained"))
    covered = []
    for start in range(0, 60, 10):
        predictor = hiddenprobe.fit(networks[start : start + 10], labels[start : start + 10], TANH, **QUICK)
        found = predictor.predict(networks[60:])
        assert found.embeddings.shape[1] == 10
        covered.append((found.low <= labels[60:]) & (labels[60:] <= found.high))
    assert np.mean(covered) > 0.83  # two standard errors below 10 in 11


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


@pytest.fixture
def none_is_small(monkeypatch):
    monkeypatch.setattr(settings, "SMALL_NETWORKS", 0)
    monkeypatch.setattr(settings, "SMALL_GROUPS", 0)


@pytest.mark.usefixtures("none_is_small")
def test_when_the_kernel_head_replaces_the_neural_one_so_does_its_curve(zoo):
    networks, labels = zoo
    predictor = hiddenprobe.fit(
        networks, labels, TANH, split=["train", "val"] * 60, epochs=2, lr=1e-6, **QUICK
    )
    (row,) = predictor.curve
    assert (row["epoch"], row["val_kendall_tau"]) == (2, predictor.scores["val"]["kendall_tau"])


@pytest.mark.usefixtures("none_is_small")
def test_the_neural_head_stays_when_it_is_clearly_better_and_is_then_unchanged(zoo, monkeypatch, tmp_path):
    networks, labels = zoo
    monkeypatch.setattr(model, "MAX_EXAMPLES", 2)
    split = ["train", "val"] * 60
    chosen, neural = (
        hiddenprobe.fit(networks, labels, TANH, split=split, head=head, epochs=15, cached=True, **QUICK)
        for head in ("auto", "neural")
    )
    assert head_of(chosen, tmp_path) == "neural"
    np.testing.assert_array_equal(chosen.predict(networks).values, neural.predict(networks).values)


@pytest.mark.usefixtures("none_is_small")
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


@pytest.mark.parametrize("cached", [False, True])
def test_networks_that_trained_four_times_as_long_are_unfamiliar_and_others_are_not(cached, tmp_path):
    checkpoints = train_runs(160, 8, rates=(4e-3, 8e-3))
    _, usual, accuracies = zip(*checkpoints[1::8], strict=True)
    hiddenprobe.fit(usual[:60], accuracies[:60], ARCHITECTURE, cached=cached, probes=32).save(tmp_path)
    predictor = hiddenprobe.load_predictor(tmp_path)
    assert predictor.predict(usual[60:]).unfamiliar.mean() <= 0.06
    assert predictor.predict([each.state for each in checkpoints[7::8]]).unfamiliar.mean() > 0.8
