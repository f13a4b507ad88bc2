"""Targets, splits, scores, uncertainty and explanations from Python."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from sklearn.metrics import r2_score
from torch import nn
from torch.nn import functional

import hiddenprobe
from hiddenprobe import InputError, views
from hiddenprobe.api.labels import read_labels
from hiddenprobe.methods.registry import METHODS
from hiddenprobe.tasks.multilabel import Multilabel
from hiddenprobe.tasks.several import SeveralNumbers
from hiddenprobe.tasks.task import LossOptions

RELU = {"family": "mlp", "activation": "relu"}
SPLIT = ["train"] * 120 + ["val"] * 40 + ["test"] * 40
QUICK = {"size": "small", "epochs": 25, "lr": 0.005}


def network(gains=(1, 1, 1), widths=(8, 8, 8)):
    """An MLP whose hidden layers are scaled by `gains`. Each is undone, so no other layer shows it."""
    sizes = [3, *widths, 2]
    layers = [nn.Linear(*sizes[depth : depth + 2]) for depth in range(len(sizes) - 1)]
    for layer, following, gain in zip(layers, layers[1:], gains, strict=False):
        layer.weight.data *= gain
        layer.bias.data *= gain
        following.weight.data /= gain
    return nn.Sequential(*(part for layer in layers for part in (layer, nn.ReLU())))[:-1]


@pytest.fixture(scope="module")
def zoo():
    """Networks, and (200, 2) labels that are planted in their second and their first hidden layer."""
    torch.manual_seed(0)
    labels = torch.rand(200, 2).numpy().astype(float)
    return [network((30**second, 30**first, 1)) for first, second in labels], labels


@pytest.fixture(scope="module")
def predictor(zoo):
    networks, labels = zoo
    return hiddenprobe.fit(networks, labels[:, 0], RELU, cached=True, probes=8, split=SPLIT, **QUICK)


def test_scores_and_intervals_are_those_of_the_given_split_and_survive_saving(zoo, predictor, tmp_path):
    networks, labels = zoo
    predictor.save(tmp_path)
    loaded = hiddenprobe.load_predictor(tmp_path)
    assert (loaded.scores, loaded.curve) == (predictor.scores, predictor.curve)
    assert [row["val_mse"] for row in loaded.curve] == [pytest.approx(loaded.scores["val"]["mse"])]
    val, test = loaded.predict(networks[120:160]), loaded.predict(networks[160:])
    half_width = np.sort(np.abs(val.values - labels[120:160, 0]))[36]  # the 37th of 40 is 0.9 of 41
    np.testing.assert_allclose([test.high - test.values, test.values - test.low], half_width, atol=1e-5)
    truth = labels[160:, 0]
    assert loaded.scores["test"]["r2"] == pytest.approx(r2_score(truth, test.values), abs=1e-5)
    assert loaded.scores["test"]["coverage"] == np.mean((test.low <= truth) & (truth <= test.high)) > 0.7


def test_the_layer_in_which_the_label_is_planted_matters_most(zoo, predictor):
    networks, labels = zoo
    explanation = predictor.explain(networks[160:])
    assert explanation.layer_names == ["layers.0", "layers.1", "layers.2", "output"]
    assert explanation.probes.shape == (40, 8)
    sizes = np.abs(explanation.layers).mean(0)
    assert sizes[1] > 3 * np.delete(sizes, 1).max()
    assert np.corrcoef(explanation.layers[:, 1], labels[160:, 0])[0, 1] > 0.7
    # Nothing depends on the other networks, or on their widths and depths.
    mixed = predictor.explain([network((1,), (20,)), networks[160], network((1,) * 4, (3,) * 4)])
    np.testing.assert_allclose(mixed.layers[1], explanation.layers[0], atol=1e-5)
    assert not mixed.layers[0, 1:3].any()


def test_only_the_probe_that_a_readout_reads_matters(zoo):
    class ThirdProbe(nn.Module):
        def __init__(self, settings, shapes):
            super().__init__()
            self.head = nn.Linear(24, shapes.targets)

        def forward(self, trace):
            return self.head(trace.hidden[:, :, 2, 0])

    networks, labels = zoo
    predictor = hiddenprobe.fit(networks[:30], labels[:30, 0], RELU, method=ThirdProbe, probes=5, epochs=1)
    explanation = predictor.explain(networks[:4])
    assert np.flatnonzero(explanation.probes.any(0)).tolist() == [2]
    # A linear readout's effects add up.
    np.testing.assert_allclose(explanation.layers.sum(1), explanation.probes[:, 2], atol=1e-4)


@pytest.mark.parametrize("method", ["statnn", "lightgbm", "xgboost", "random-forest"])
@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_several_targets_with_gaps_and_unlike_units_are_each_learned(zoo, method, task, tmp_path):
    networks, labels = zoo
    labels = labels * [1e-3, 1e5] + [0, 1e12] if task == "regression" else (labels > 0.5).astype(float)
    labels[::3, 0] = labels[1::3, 1] = np.nan
    settings = QUICK if method == "statnn" else {"size": "small", "features": "statistics", "least_rows": 3}
    table = pd.DataFrame(labels, columns=["second", "first"])
    hiddenprobe.fit(networks, table, RELU, task=task, method=method, split=SPLIT, **settings).save(tmp_path)
    predictor = hiddenprobe.load_predictor(tmp_path)
    predictions, metric = predictor.predict(networks[:5]), "r2" if task == "regression" else "roc_auc"
    assert min(predictor.scores["test"][f"{metric}/{name}"] for name in ("second", "first")) > 0.8
    assert predictions.values.shape == (5, 2)
    assert (predictions.low if task == "regression" else predictions.probabilities).shape == (5, 2)
    assert predictor(networks[0]) == pytest.approx(predictions.values[0].tolist(), rel=1e-4)


@pytest.mark.parametrize(
    "method", [name for name, settings in METHODS.items() if "mlp" in (settings.families or ["mlp"])]
)
def test_every_method_takes_several_targets(method):
    torch.manual_seed(0)
    networks = [
        nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 1))
        for _ in range(8)
    ]
    labels = [[index, None if index % 3 else -index, index % 2] for index in range(8)]
    length = {} if "epochs" in METHODS[method].ignored_fields else {"steps": 2}
    split = ["train"] * 6 + ["val"] * 2
    predictor = hiddenprobe.fit(networks, labels, RELU, method=method, size="small", split=split, **length)
    values = predictor.predict(networks).values
    assert values.shape == (8, 3)
    assert np.isfinite(values).all()


@pytest.mark.parametrize(
    ("task", "loss", "plain"),
    [
        (SeveralNumbers, "mse", functional.mse_loss),
        (SeveralNumbers, "bce", functional.binary_cross_entropy_with_logits),
        (Multilabel, "mse", functional.binary_cross_entropy_with_logits),
    ],
)
def test_a_missing_label_adds_no_loss_and_no_gradient(task, loss, plain):
    raw, labels = (
        torch.randn(3, 2, requires_grad=True),
        torch.tensor([[1, 0], [torch.nan, 1], [0, torch.nan]]),
    )
    task, known = task(target_names=("a", "b")), ~labels.isnan()
    torch.testing.assert_close(
        task.loss(raw, labels, labels, LossOptions(loss)),
        plain(raw[known], labels[known], reduction="sum") / 6,
    )
    task.loss(raw, labels, labels, LossOptions(loss, ranking_weight=1)).backward()
    assert torch.equal(raw.grad != 0, known)
    assert raw.grad.isfinite().all()


@pytest.mark.parametrize(
    "labels",
    [
        [[1, 0], [1, 1], [0, 0]],
        torch.tensor([[True, False], [True, True], [False, False]]),
        pa.table({"3": [1, 1, 0], "7": [0, 1, 0]}),
        [{3}, {3, 7}, set()],
        [["cat"], ["dog", "cat"], []],
        ["cat", "cat; dog", "none"],
        ["['a, b']", "['a, b', \"c's\"]", "[]"],
        ["[3]", "[3 7]", "[]"],
    ],
)
def test_each_way_to_write_multilabel_targets_gives_the_same_labels(labels):
    assert read_labels(labels, "abc", "multilabel")[1] == {0: (1, 0), 1: (1, 1), 2: (0, 0)}


def test_whole_numbers_are_classes_if_the_task_says_so_and_their_probabilities_are_calibrated(zoo, tmp_path):
    networks, labels = zoo
    classes = (3 * labels[:, 0]).astype(int) * 5
    predictor = hiddenprobe.fit(
        networks, classes, RELU, task="classification", method="statnn", split=SPLIT, **QUICK
    )
    assert predictor.classes == ("0", "5", "10")
    predictor.save(tmp_path)
    description = json.loads((tmp_path / "predictor.json").read_text())
    (temperature,) = description["calibration"]["temperatures"]
    (tmp_path / "predictor.json").write_text(json.dumps(description | {"calibration": None}))
    plain, calibrated = (
        model.predict(networks[:9]) for model in (hiddenprobe.load_predictor(tmp_path), predictor)
    )
    expected = (torch.tensor(plain.probabilities).log() / temperature).softmax(1)
    np.testing.assert_allclose(calibrated.probabilities, expected, atol=1e-5)
    assert (temperature != 1, calibrated.low) == (True, None)


@pytest.mark.parametrize("view", ["Stack", "Spaces", "Graphs", "Statistics"])
def test_a_class_that_reads_weights_is_given_each_view_and_refuses_what_that_cannot_hold(
    zoo, view, tmp_path, capsys
):
    class Mine(nn.Module):
        class Settings(hiddenprobe.WeightSettings):
            width: int = 3

        def __init__(self, settings, zoo):
            super().__init__()
            self.view, self.scale = getattr(views, view)(zoo), views.Standardise(1)
            self.head = nn.Linear(1, zoo.targets)

        def forward(self, networks):
            seen = self.view(networks)
            if view == "Graphs":
                second_biases = seen.at_level(seen.biases, 2)
            elif view == "Spaces":
                second_biases = seen.biases[1].flatten(1)
            else:
                second_biases = seen[3] if view == "Stack" else seen[:, 3 * 7 + 2 : 4 * 7]
            return self.head(self.scale(second_biases.std(1, keepdim=True).log()))

    networks, labels = zoo
    predictor = hiddenprobe.fit(networks, labels[:, 0], RELU, method=Mine, epochs=10, lr=0.1, progress=True)
    assert "100%" in capsys.readouterr().err
    assert predictor.scores["val"]["r2"] > 0.8
    predictor.save(tmp_path)
    assert hiddenprobe.load_predictor(tmp_path, method=Mine)(networks[0]) == predictor(networks[0])
    with pytest.raises(InputError, match="needs your own method"):
        hiddenprobe.load_predictor(tmp_path)
    with pytest.raises(InputError, match="does not fit"):
        predictor(network((1,) * 4, (8,) * 4))
    with pytest.raises(InputError, match="only probing methods"):
        predictor.explain(networks[:1])


def test_predictors_of_other_targets_are_not_averaged(zoo, predictor, tmp_path):
    predictor.save(tmp_path / "a")
    hiddenprobe.fit(zoo[0][:20], zoo[1][:20], RELU, method="statnn", epochs=1).save(tmp_path / "b")
    with pytest.raises(InputError, match="they predict different targets"):
        hiddenprobe.load_predictor([tmp_path / "a", tmp_path / "b"])
    twice = hiddenprobe.load_predictor([tmp_path / "a"] * 2)
    np.testing.assert_allclose(twice.predict(zoo[0][:3]).low, predictor.predict(zoo[0][:3]).low)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": ["train", "val", "tset", "val"]}, "Did you mean 'test'"),
        ({"split": ["val"] * 4}, "no network is in the train split"),
        ({"split": ["train", "val"] * 2, "groups": [0, 0, 1, 1]}, "the group '0' lies in both"),
        ({"task": "multi-label"}, "Did you mean 'multilabel'"),
        ({"labels": [[1, 2], [3], [4, 5], [6, 7]]}, "where others have 2 values"),
        ({"labels": [[1, 2]] * 2 + [[3, 4]] * 2, "task": "classification"}, "takes one target"),
        ({"labels": [[index, None] for index in range(4)]}, "has a label for the target '1'"),
        ({"labels": np.full((4, 2), 0.5), "task": "multilabel"}, "is not 0 or 1"),
        ({"method": nn.Linear(1, 1)}, "a subclass of nn.Module"),
    ],
)
def test_a_mistake_is_named(zoo, arguments, message):
    with pytest.raises(InputError, match=message):
        hiddenprobe.fit(zoo[0][:4], **{"labels": [1, 2, 3, 4], "architecture": RELU} | arguments)
