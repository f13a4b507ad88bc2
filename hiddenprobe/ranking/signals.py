"""How good each network looks on each probe. B counts networks and N probes, and higher is better."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.probes.labels import ProbeTask, as_logits, label_scores, scaled_softmax, softmax

Kind = Literal["classes", "values", "likelihoods"]
SIGNALS = {
    *(
        "accuracy",
        "true_probability",
        "negative_brier",
        "log_probability",
        "r2",
        "closeness",
        "log_likelihood",
    ),
    *("scaled_true_probability", "scaled_negative_brier", "scaled_log_probability", "confidence"),
    *("agreement", "soft_agreement", "sharp_agreement", "scaled_agreement"),
}
ROUNDS, SHARPNESS = 4, 20  # of weighting the consensus towards the networks that agree with it


class Signals(NamedTuple):
    """`by_name` has (B, N) arrays. The first is in the units of the estimates."""

    kind: Kind
    by_name: dict[str, np.ndarray]
    has_truth: bool  # whether labels, or the texts themselves, say what is right
    agreement: float | None = None  # between the runs, from 0 for chance to 1
    runs: int = 0


def kind_of(
    architecture: Architecture,
    outputs: Sequence[np.ndarray],
    labels: np.ndarray | None,
    task: ProbeTask | None,
) -> Kind:
    if architecture.predicts == "likelihoods":
        return "likelihoods"
    if labels is not None:
        return "classes" if labels.ndim == 1 else "values"
    if task or architecture.predicts:
        return "classes" if task == "classification" else "values"
    are_probabilities = all(output.min() >= 0 and output.max() <= 1 for output in outputs)
    return "classes" if architecture.outputs > 1 or are_probabilities else "values"


def signals_of(
    kind: Kind, outputs: Sequence[np.ndarray], runs: Sequence[str], labels: np.ndarray | None
) -> Signals:
    sizes = Counter(runs)
    votes = np.array([1 / sizes[run] for run in runs])  # so that each run has one
    if kind == "likelihoods":
        totals, tokens = np.array(outputs, np.float64).transpose(2, 0, 1)
        # One count of tokens serves all, so that models with different tokenizers can be compared.
        usual = tokens.mean() or 1
        # The second term has a mean of 0. It keeps the texts' mere lengths out of the intervals.
        by_text = totals / usual - totals.mean(1, keepdims=True) * (tokens.mean(0) - usual) / usual**2
        return Signals(kind, {"log_likelihood": by_text}, True, None, len(sizes))
    by_name, agreement = (_class_agreement if kind == "classes" else _value_agreement)(outputs, votes)
    if labels is not None:
        scores = [label_scores(output, labels) for output in outputs]
        by_name = {name: np.array([each[name] for each in scores]) for name in scores[0]} | by_name
    return Signals(kind, by_name, labels is not None, agreement, len(sizes))


def _class_agreement(outputs: Sequence[np.ndarray], votes: np.ndarray) -> tuple[dict[str, np.ndarray], float]:
    probabilities, scaled = (
        np.array([function(as_logits(output)).astype(np.float32) for output in outputs])
        for function in (softmax, scaled_softmax)
    )
    choices, probes, weights = probabilities.argmax(2), np.arange(probabilities.shape[1]), votes
    for _ in range(ROUNDS):
        weighting = (weights / weights.sum()).astype(np.float32)
        consensus = np.tensordot(weighting, probabilities, 1)
        weights = votes * np.exp(SHARPNESS * (choices == consensus.argmax(1)).mean(1))
    by_name = {
        "agreement": consensus[probes, choices],
        "soft_agreement": np.einsum("bnc,nc->bn", probabilities, consensus),
        "sharp_agreement": _negative_brier(
            probabilities, consensus**3 / (consensus**3).sum(1, keepdims=True)
        ),
        "scaled_agreement": _negative_brier(scaled, np.tensordot(weighting, scaled, 1)),
        "confidence": probabilities.max(2),
    }
    shares = np.zeros(consensus.shape)
    np.add.at(shares, (probes, choices), (votes / votes.sum())[:, None])
    # Fleiss's kappa. The chance that two runs agree leaves out a run's agreement with itself.
    with_itself = 1 / votes.sum()
    observed = (np.square(shares).sum(1).mean() - with_itself) / max(1 - with_itself, 1e-9)
    by_chance = np.square(shares.mean(0)).sum()
    kappa = (observed - by_chance) / max(1 - by_chance, 1e-9)
    return {name: each.astype(np.float64) for name, each in by_name.items()}, float(np.clip(kappa, 0, 1))


def _negative_brier(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Return its (B, N) expectation, if each probe's class has the probabilities `truth`."""
    return (
        2 * np.einsum("bnc,nc->bn", probabilities, truth)
        - 1
        - np.einsum("bnc,bnc->bn", probabilities, probabilities)
    )


def _value_agreement(outputs: Sequence[np.ndarray], votes: np.ndarray) -> tuple[dict[str, np.ndarray], float]:
    """Score each network by its R² against the consensus, which starts as the runs' median."""
    values = np.array(outputs, np.float64)
    consensus = np.quantile(values, 0.5, 0, weights=votes, method="inverted_cdf")
    for _ in range(ROUNDS):
        errors = np.square(values - consensus).mean((1, 2))
        usual = np.quantile(errors, 0.5, weights=votes, method="inverted_cdf") + 1e-30
        weights = votes / np.square(1 + errors / usual)
        consensus = np.tensordot(weights / weights.sum(), values, 1)
    r2 = 1 - np.square(values - consensus).mean(2) / (consensus.var(0).mean() or 1)
    typical = np.quantile(r2.mean(1), 0.5, weights=votes, method="inverted_cdf")
    return {"agreement": r2}, float(np.clip(typical, 0, 1)) if votes.sum() > 1.5 else 0.0
