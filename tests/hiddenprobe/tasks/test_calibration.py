"""Intervals and temperatures, against their definitions and on data whose noise is known."""

import math

import numpy as np
import pytest
from scipy.special import expit, softmax

from hiddenprobe.tasks.calibration import Calibration, coverage
from hiddenprobe.tasks.classification import Classification
from hiddenprobe.tasks.multilabel import Multilabel
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.tasks.several import SeveralNumbers


def half_width(errors, groups):
    calibration = Calibration.of(Regression(), errors, np.zeros(len(errors)), None, np.asarray(groups))
    return calibration.half_widths[0]


@pytest.mark.parametrize("count", [9, 10, 19, 20, 99, 100])
def test_with_one_network_in_each_group_it_is_the_usual_order_statistic(count):
    errors = np.random.default_rng(count).normal(size=count)
    assert half_width(errors, range(count)) == np.sort(np.abs(errors))[-(-9 * (count + 1) // 10) - 1]


def test_many_checkpoints_of_eight_runs_are_too_few():
    calibration = Calibration.of(Regression(), np.arange(800.0), np.zeros(800), None, np.arange(800) % 8)
    assert calibration.interval(np.zeros(3)) is None
    assert "takes 9 labelled validation groups, and 8 are too few" in calibration.shortfall(Regression())


def test_a_network_of_a_new_group_is_covered_nine_times_in_ten_where_pooling_the_rows_is_not():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        sizes = rng.integers(1, 40, 12)
        errors = np.repeat(rng.normal(size=12), sizes) + 0.1 * rng.normal(size=sizes.sum())
        widths = half_width(errors, np.repeat(range(12), sizes)), half_width(errors, range(len(errors)))
        covered.append([math.erf(width / math.sqrt(2 * 1.01)) for width in widths])
    by_group, pooled = np.mean(covered, 0)
    assert 0.9 <= by_group < 0.96
    assert pooled < 0.88


@pytest.mark.parametrize("shared", [0, 0.5, 0.9])
def test_ten_runs_cover_about_nine_in_ten_however_alike_their_checkpoints_errors_are(shared):
    rng, runs = np.random.default_rng(0), np.repeat(range(10), 6)
    draws = (
        shared**0.5 * rng.normal(size=10)[runs] + (1 - shared) ** 0.5 * rng.normal(size=60)
        for _ in range(400)
    )
    assert 0.88 < np.mean([math.erf(half_width(errors, runs) / math.sqrt(2)) for errors in draws]) < 0.94


def test_a_target_with_too_few_labels_has_no_interval_and_the_other_does():
    task, labels = SeveralNumbers(target_names=("a", "b")), np.tile(np.arange(1.0, 20)[:, None], 2)
    labels[5:, 1] = np.nan
    calibration = Calibration.of(task, labels, np.zeros((19, 2)), None, np.arange(19))
    assert calibration.half_widths == (18, None)
    assert "no prediction interval for b" in calibration.shortfall(task)
    scores = coverage(task, labels, *calibration.interval(np.zeros((19, 2))))
    assert scores == {"coverage": 18 / 19, "coverage/a": 18 / 19, "coverage/b": None}


@pytest.mark.parametrize("overconfidence", [0.5, 1, 3])
def test_the_temperature_undoes_a_known_overconfidence(overconfidence):
    rng = np.random.default_rng(0)
    logits = 1.5 * rng.normal(size=(5000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    calibration = Calibration.of(
        Classification(tuple("abc")),
        labels,
        softmax(overconfidence * logits, 1),
        overconfidence * logits,
        np.arange(5000),
    )
    assert calibration.temperatures[0] == pytest.approx(overconfidence, rel=0.06)


def test_a_small_split_without_errors_does_not_ask_for_certainty():
    labels = np.arange(10) % 2
    logits = 8.0 * np.eye(2)[labels]
    calibration = Calibration.of(
        Classification(("a", "b")), labels, softmax(logits, 1), logits, np.arange(10)
    )
    assert softmax(logits / calibration.temperatures[0], 1).max() == pytest.approx(11 / 12, abs=1e-3)


def test_saturated_multilabel_logits_get_the_temperature_of_the_same_logits_as_two_classes():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 30, (400, 1)).astype(np.float32)
    labels, groups = (rng.random((400, 1)) < expit(logits / 6)).astype(float), np.arange(400)
    both = np.pad(logits, [(0, 0), (1, 0)])
    as_label = Calibration.of(Multilabel(target_names=("a",)), labels, expit(logits), logits, groups)
    as_classes = Calibration.of(Classification(("no", "yes")), labels[:, 0], softmax(both, 1), both, groups)
    assert as_label.temperatures == as_classes.temperatures == pytest.approx([6], rel=0.25)
