"""The tasks' metrics, against their definitions."""

import itertools
import math

import numpy as np
import pytest

from hiddenprobe.tasks.classification import Classification
from hiddenprobe.tasks.regression import Regression

score = Regression().score


def plain_tau_b(x, y):
    signs = [
        (np.sign(x[i] - x[j]), np.sign(y[i] - y[j])) for i, j in itertools.combinations(range(len(x)), 2)
    ]
    return sum(a * b for a, b in signs) / math.sqrt(
        sum(a != 0 for a, _ in signs) * sum(b != 0 for _, b in signs)
    )


def test_tau_and_its_ceiling_with_tied_labels():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=40) / 4
    noisy = labels + rng.normal(size=40)
    assert score(labels, noisy)["kendall_tau"] == pytest.approx(plain_tau_b(labels, noisy))
    # The best that predictions without ties can do is to order every pair that can be ordered.
    assert score(labels, noisy)["tau_ceiling"] == pytest.approx(
        plain_tau_b(labels, labels + 1e-3 * rng.random(40))
    )


def test_an_undefined_tau_is_none():
    assert score(np.ones(3), np.arange(3.0))["kendall_tau"] is None
    assert score(np.ones(1), np.ones(1))["kendall_tau"] is None


def test_class_scores():
    scores = Classification(("a", "b", "c")).score(
        np.array([0.0, 1.0]), np.array([[0.5, 0.25, 0.25], [0.75, 0.125, 0.125]])
    )
    assert scores == pytest.approx({"accuracy": 0.5, "cross_entropy": 2 * math.log(2)})


def test_binary_labels_get_the_area_under_the_roc_curve():
    from sklearn.metrics import roc_auc_score

    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=60).astype(float)
    probabilities = (0.2 * labels + 0.8 * rng.random(60)).round(1)  # with ties
    expected = pytest.approx(roc_auc_score(labels, probabilities))
    assert (
        Classification(("a", "b")).score(labels, np.stack([1 - probabilities, probabilities], 1))["roc_auc"]
        == expected
    )
    assert score(labels, probabilities)["roc_auc"] == expected
    assert score(0 * labels, probabilities)["roc_auc"] is None
    assert "roc_auc" not in score(labels + 0.5, probabilities)
