"""From signals to an estimate of each network's quality, and the uncertainty of all estimates together.

B counts networks and N probes. Quality is in the units of the first signal.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression, nnls
from scipy.special import ndtri

from hiddenprobe.ranking.signals import Signals

HALVINGS, PENALTY, MIN_CROSS_FITTED = 30, 0.5, 8
# The standard errors by which a network's own score may differ from what the mixture says of it.
LEASH = 1.5
STRETCH = 3  # of a signal beyond the best tenth of the networks
# Without labels, the consensus may be wrong. That moves all estimates together, by an amount that grows with
# the runs' disagreement and its cube, and each by itself, by a fraction of its distance from the consensus.
SHARED_ERROR, OWN_ERROR = (0.25, 0.5), 0.1


class Belief(NamedTuple):
    """A normal distribution, whose covariance is `shared @ shared.T + diag(own ** 2)`."""

    mean: np.ndarray  # (B,)
    shared: np.ndarray  # (B, sources of error), such as the luck of each probe
    own: np.ndarray  # (B,)
    weights: dict[str, float]  # of the signals

    def deviation(self) -> np.ndarray:
        return np.sqrt(np.square(self.shared).sum(1) + self.own**2)

    def deviation_from(self, row: int) -> np.ndarray:
        """Return the standard deviation of each network's difference from that one."""
        return np.sqrt(np.square(self.shared - self.shared[row]).sum(1) + self.own**2 + self.own[row] ** 2)

    def covariance(self, rows: np.ndarray) -> np.ndarray:
        """Return (B, rows)."""
        covariance = self.shared @ self.shared[rows].T
        covariance[rows, np.arange(len(rows))] += self.own[rows] ** 2
        return covariance


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Replace each column by the normal quantiles of its ranks, so that no signal's scale matters."""
    columns = values.reshape(len(values), -1).T
    ranks = [
        np.searchsorted(ordered, column) + np.searchsorted(ordered, column, "right") + 1
        for column, ordered in zip(columns, np.sort(columns), strict=True)
    ]
    return ndtri(np.transpose(ranks) / (2 * len(values) + 2)).reshape(values.shape)


def belief_from(signals: Signals) -> Belief:
    stacked = np.stack(list(signals.by_name.values()), 1)  # (B, signals, N)
    first, probes = stacked[:, 0], stacked.shape[2]
    if signals.has_truth:
        weights = _cross_fitted(stacked)
    else:
        weights = np.array([float("agreement" in name) for name in signals.by_name])
    weights = weights / weights.sum()
    plain = first.mean(1)
    mean = _in_units_of(plain, _with_leads(stacked.mean(2)) @ weights)
    luck = (first - plain[:, None]) / np.sqrt(probes * max(1, probes - 1))
    # A few probes may all be easy, or all hard, and then their spread says too little.
    unseen = 1 if signals.kind == "classes" else np.abs(first - np.median(first, 0)).mean(1) + 1e-9
    own, common = np.ones(len(plain)) * unseen / probes, np.zeros(len(plain))
    if signals.has_truth:
        # The other signals favour networks that are like the rest, which one that is far better is not.
        leash = LEASH * np.sqrt(np.square(luck - np.median(luck, 0)).sum(1) + own**2)
        mean = mean.clip(plain - leash, plain + leash)
    else:
        disagreement = 1 - (signals.agreement or 0)
        common += SHARED_ERROR[0] * disagreement + SHARED_ERROR[1] * disagreement**3
        own = np.hypot(own, OWN_ERROR * (1 - plain))
        # Where the runs hardly agree, those nearest to the consensus may well be the worst.
        luck = np.column_stack([luck, 2 * disagreement**3 * (mean - mean.mean())])
    return Belief(
        mean, np.column_stack([luck, common]), own, dict(zip(signals.by_name, weights.tolist(), strict=True))
    )


def _with_leads(means: np.ndarray) -> np.ndarray:
    """Return normal scores, except that a network far above the others keeps the size of its lead."""
    scores, (middle, upper) = normal_scores(means), np.quantile(means, [0.5, 0.9], 0)
    leads = STRETCH * (means - upper) / np.where(upper > middle, upper - middle, np.inf)
    return np.where(means > upper, np.maximum(scores, ndtri(0.9) * (1 + leads)), scores)


def _cross_fitted(stacked: np.ndarray) -> np.ndarray:
    """Return the weights with which the signals on half of the probes best predict the rest."""
    networks, count, probes = stacked.shape
    if count == 1 or probes < MIN_CROSS_FITTED or networks < 3:
        return np.eye(count)[0]
    rng = np.random.default_rng(0)
    in_first = rng.permuted(np.tile(np.arange(probes) % 2 == 0, (HALVINGS, 1)), axis=1).T
    features = normal_scores(stacked @ in_first).transpose(0, 2, 1).reshape(-1, count)
    targets = normal_scores(stacked[:, 0] @ ~in_first).ravel()
    ridge = (PENALTY * len(features)) ** 0.5 * np.eye(count)
    weights = nnls(np.vstack([features, ridge]), np.r_[targets, np.zeros(count)])[0]
    return weights if weights.any() else np.eye(count)[0]


def _in_units_of(plain: np.ndarray, mixture: np.ndarray) -> np.ndarray:
    """Return the rising function of the mixture that fits `plain` best. It keeps the mixture's order."""
    levels, level_of, counts = np.unique(mixture.round(12), return_inverse=True, return_counts=True)
    fit = isotonic_regression(np.bincount(level_of, plain) / counts, weights=counts)
    starts = fit.blocks[:-1]
    centres = np.add.reduceat(levels * counts, starts) / fit.weights
    slope = 1e-3 * (
        np.ptp(np.quantile(plain, [0.25, 0.75])) or 1e-3
    )  # which parts those beyond the last centres
    return np.interp(mixture, centres, fit.x[starts]) + slope * (
        mixture - mixture.clip(centres[0], centres[-1])
    )
