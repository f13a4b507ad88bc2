"""Bootstrap intervals over whole groups."""

import numpy as np
import pytest
from scipy.stats import binomtest, bootstrap, kendalltau

from hiddenprobe.tasks.bootstrap import Resamples
from hiddenprobe.tasks.classification import Classification
from hiddenprobe.tasks.regression import Regression


@pytest.fixture
def few_resamples(monkeypatch):
    monkeypatch.setattr("hiddenprobe.tasks.bootstrap.RESAMPLES", 50)


def two_methods(rng, count):
    labels = rng.random(count)
    return labels, labels + rng.normal(0, 0.1, count), labels + rng.normal(0, 0.2, count)


def test_the_interval_of_a_difference_in_tau_is_scipys_over_whole_groups():
    rng = np.random.default_rng(0)
    # Four checkpoints of each of 60 runs, which are nearly alike.
    labels, good, poor = (runs[:, None] + rng.normal(0, 0.01, (60, 4)) for runs in two_methods(rng, 60))

    def difference(runs):
        return np.subtract(
            *(kendalltau(labels[runs], predictions[runs]).statistic for predictions in (good, poor))
        )

    def ours(groups):
        resamples = Resamples(groups)
        first, second = (
            resamples.scores(labels.ravel(), predictions.ravel(), Regression())
            for predictions in (good, poor)
        )
        return resamples.interval(first - second)

    expected = bootstrap((np.arange(60),), difference, n_resamples=1000, method="percentile", rng=rng)
    grouped, by_row = ours(np.arange(60).repeat(4)), ours(np.arange(240))
    assert grouped == pytest.approx(expected.confidence_interval, abs=0.015)
    assert np.ptp(by_row) < 0.65 * np.ptp(grouped)


def test_the_interval_of_an_accuracy_is_the_binomial_one():
    resamples = Resamples(np.arange(2500))
    drawn = resamples.scores(np.zeros(2500), np.arange(2500) % 2, Classification(("a", "b")))
    assert resamples.interval(drawn) == pytest.approx((0.5 - 1.96 * 0.01, 0.5 + 1.96 * 0.01), abs=0.003)


@pytest.mark.usefixtures("few_resamples")
def test_equal_groups_get_equal_draws():
    labels, good, _ = two_methods(np.random.default_rng(1), 20)
    first, second = (Resamples(np.arange(20)).scores(labels, good, Regression()) for _ in range(2))
    assert first.std() > 0
    np.testing.assert_array_equal(first, second)


@pytest.mark.usefixtures("few_resamples")
@pytest.mark.parametrize(
    ("groups", "predictions"), [([0], [1]), ([0, 0, 0], [1, 2, 3]), ([0, 1], [1, 2]), (range(9), [1] * 9)]
)
def test_there_is_no_interval_for_one_group_or_an_undefined_score(groups, predictions):
    resamples = Resamples(np.array(groups))
    drawn = resamples.scores(np.arange(len(predictions)), np.array(predictions), Regression())
    assert resamples.interval(drawn) is None


def test_a_few_groups_without_an_error_do_not_give_a_certain_score():
    labels, resamples = np.arange(12.0), Resamples(np.arange(12) // 2)
    low, high = resamples.score_interval(resamples.scores(labels, labels, Regression()), Regression())
    no_pair_wrong = binomtest(15, 15).proportion_ci().low
    assert (low, high) == pytest.approx((2 * no_pair_wrong - 1, 1))
