"""Estimate every network's score from the known ones, by averaging over Gaussian processes.

Each process says that score = constant + slope * (quality + residual). The quality is the belief from real
inputs, if there are any. The residual is alike for networks with alike features. Higher is better here.
B counts networks, and K those whose scores are known.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist
from scipy.special import ndtri

from hiddenprobe.probes.labels import softmax
from hiddenprobe.ranking.belief import Belief, normal_scores

LEVEL, HOPE, DRAWS = 0.9, 0.7, 1000
MAX_FITTED = 512  # known scores; more are sampled
RESIDUAL_SIZES = (0.03, 0.15, 0.6, 3, 15)  # as fractions of a network's distance from the best
LUCK_SHARES = (1, 0.15)  # of the belief's variance, which is that of the plain score, and so may be too large
LEVEL_ODDS = 100  # that scores measure what the belief does, if they lie where it expects them
NOISE = 0.1  # the share of the residual's variance that no feature explains
SLOPES = np.logspace(-1.5, 1.5, 31)
TEMPER = 0.5  # of the evidence among kernels, since the lead of one is partly luck

Kernel = tuple[np.ndarray, np.ndarray]  # (B, K), and each network's variance


class Estimates(NamedTuple):
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray
    hope: np.ndarray  # the quantile HOPE, by which networks are suggested


class _Process(NamedTuple):
    """One process, for each of several slopes. Its mean is `fitted + slope * surprise`."""

    slopes: np.ndarray
    log_evidence: np.ndarray
    fitted: np.ndarray
    surprise: np.ndarray
    deviation: np.ndarray  # at a slope of 1


def with_belief(
    belief: Belief, blocks: Sequence[np.ndarray], rows: np.ndarray, scores: np.ndarray, same_units: float
) -> Estimates:
    """`same_units` is the slope if the scores measure what the belief does."""
    rows, scores = _sampled(rows, scores)
    usual_gap = max(belief.mean.max() - np.median(belief.mean), np.median(belief.own), 1e-9)
    gaps = belief.mean.max() - belief.mean + usual_gap
    of_belief, variances = belief.covariance(rows), belief.deviation() ** 2
    level_error = np.sqrt(of_belief[rows].mean())  # which must be small, or any scores would lie within it
    is_level = abs((scores / same_units - belief.mean[rows]).mean()) < 3 * level_error < 0.75
    gap_products, processes = np.outer(gaps, gaps[rows]), []
    for similarity, own in _kernels(blocks, rows):
        for size, luck in product(RESIDUAL_SIZES, LUCK_SHARES):
            covariance = luck * of_belief + size**2 * gap_products * similarity
            kernel = covariance, luck * variances + (size * gaps) ** 2 * own
            odds = LEVEL_ODDS if is_level and size < 1 else 1
            processes.append(_process(belief.mean, kernel, rows, scores, (same_units, odds)))
    return _averaged(processes)


def from_features(blocks: Sequence[np.ndarray], rows: np.ndarray, scores: np.ndarray) -> Estimates:
    """Without real inputs the scores' ranks are fitted, since a few failed runs would outweigh the rest."""
    rows, scores = _sampled(rows, scores)
    ranks, nothing = normal_scores(scores), np.zeros(len(blocks[0]))
    processes = [_process(nothing, kernel, rows, ranks) for kernel in _kernels(blocks, rows)]
    knots, first = np.unique(ranks, return_index=True)
    values, third = scores[first], max(1, len(knots) // 3)
    # Beyond the known scores, the line goes on as steeply as over their last third. Those that were chosen
    # for being good lie close together, so it is never flat.
    below, above = (
        max((values[end] - values[inner]) / (knots[end] - knots[inner]), scores.std() / 4)
        for end, inner in ((0, third), (-1, -1 - third))
    )

    def as_scores(ranks: np.ndarray) -> np.ndarray:
        beyond = below * (ranks - knots[0]).clip(max=0) + above * (ranks - knots[-1]).clip(min=0)
        return np.interp(ranks, knots, values) + beyond

    return Estimates(*map(as_scores, _averaged(processes)))


def _sampled(rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep the scores' whole range."""
    kept = np.argsort(scores, kind="stable")[
        np.linspace(0, len(rows) - 1, min(len(rows), MAX_FITTED)).round().astype(int)
    ]
    return rows[kept], scores[kept]


def _kernels(blocks: Sequence[np.ndarray], rows: np.ndarray) -> Iterator[Kernel]:
    """Yield a Laplacian and a linear kernel for each block of features, and for all together."""
    distances, products, squares = [], [], []
    for block in blocks:
        columns = ((block - block.mean(0)) / (block.std(0) + 1e-3)).clip(-6, 6)
        apart = cdist(columns, columns[rows], "cityblock")
        distances.append(apart / (apart.mean() or 1))
        products.append(columns @ columns[rows].T / block.shape[1])
        squares.append(np.square(columns).mean(1))
    noise = np.zeros_like(distances[0])
    noise[rows, np.arange(len(rows))] = NOISE
    for distance, inner, square in zip(
        *([*by_block, np.mean(by_block, 0)] for by_block in (distances, products, squares)), strict=True
    ):
        yield np.exp(-distance / 2) + noise / 2, np.full(len(noise), 1 + NOISE / 2)
        yield inner + noise, square + NOISE


def _process(
    quality: np.ndarray,
    kernel: Kernel,
    rows: np.ndarray,
    scores: np.ndarray,
    likeliest: tuple[float, float] | None = None,
) -> _Process:
    """Condition on the scores, with a flat prior for the constant. That is ordinary kriging.

    `likeliest` is one more slope, and its prior odds against all the others.
    """
    covariance, variances = kernel
    factor = cho_factor(covariance[rows] + 1e-9 * np.diag(variances[rows]))
    inverse = cho_solve(factor, np.eye(len(rows)))
    to_constant, precision = inverse.sum(0) / inverse.sum(), inverse.sum()
    weights = covariance @ inverse
    unspent = 1 - weights.sum(1)
    variance = variances - (weights * covariance).sum(1) + unspent**2 / precision
    weights += np.outer(unspent, to_constant)

    spread = scores.std() or 0.03 * abs(scores[0]) or 1
    slopes = SLOPES * spread / np.sqrt(quality[rows].var() + variances[rows].mean())
    prior = np.full(len(slopes), 1 / len(slopes))
    if likeliest:
        slopes, prior = np.r_[slopes, likeliest[0]], np.r_[prior, likeliest[1]]
    residuals = scores - slopes[:, None] * quality[rows]
    residuals -= (residuals @ to_constant)[:, None]
    log_evidence = np.log(prior) - (len(rows) - 1) * np.log(slopes) - np.log(factor[0].diagonal()).sum()
    log_evidence -= (np.log(precision) + ((residuals @ inverse) * residuals).sum(1) / slopes**2) / 2
    return _Process(
        slopes,
        log_evidence,
        weights @ scores,
        quality - weights @ quality[rows],
        np.sqrt(variance.clip(min=0)),
    )


def _averaged(processes: list[_Process]) -> Estimates:
    """Return quantiles of the mixture. All networks share the draws, so that chance reorders none."""
    slopes, evidence, fitted, surprise, deviation = map(np.array, zip(*processes, strict=True))
    chances = softmax(TEMPER * np.logaddexp.reduce(evidence, 1))[:, None] * softmax(evidence)
    evenly = (np.arange(DRAWS) + 0.5) / DRAWS
    process, column = np.unravel_index(np.searchsorted(chances.cumsum(), evenly), chances.shape)
    slope, normal = slopes[process, column][:, None], ndtri(np.random.default_rng(0).permutation(evenly))
    means = fitted[process] + slope * surprise[process]
    low, high, hope = np.quantile(
        means + slope * deviation[process] * normal[:, None], [0.5 - LEVEL / 2, 0.5 + LEVEL / 2, HOPE], 0
    )
    middle = np.sort(means, 0)[DRAWS // 4 : -DRAWS // 4].mean(0)
    return Estimates(middle, np.minimum(low, middle), np.maximum(high, middle), hope)
