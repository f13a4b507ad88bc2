"""A ranking: the estimates, what they rest on, and what is worth evaluating next."""

from collections.abc import Mapping
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import pyarrow as pa
from scipy.special import ndtr, ndtri

from hiddenprobe.core import arrow
from hiddenprobe.core.devices import cpu_by_default
from hiddenprobe.core.errors import InputError, warning_about
from hiddenprobe.core.paths import printable
from hiddenprobe.ranking import known_scores
from hiddenprobe.ranking.evidence import Evidence
from hiddenprobe.ranking.known_scores import HOPE, LEVEL, Estimates
from hiddenprobe.ranking.scores import scores_by_row

RANKING = arrow.versioned(
    "ranking",
    1,
    [
        ("file", pa.string()),
        ("rank", pa.int64()),
        *((name, pa.float64()) for name in ("estimate", "low", "high")),
        ("may_be_best", pa.bool_()),
        ("score", pa.float64()),
    ],
)
Z = ndtri(0.5 + LEVEL / 2)
LITTLE_AGREEMENT, FEW_RUNS = 0.5, 3
FEW_SCORES = 3  # different ones, below which random probes give no interval
UNITS = {"classes": "accuracy", "values": "R²", "likelihoods": "log-likelihood per token"}


class RankedNetworks:
    """All of a `Ranking` but its page, which is made from this."""

    @cpu_by_default()
    def __init__(self, evidence: Evidence, scores: Mapping[int, float], lower_is_better: bool) -> None:
        self.evidence, self._sign = evidence, -1 if lower_is_better else 1
        self._scores = np.full(len(evidence.names), np.nan)
        self._scores[list(scores)] = list(scores.values())
        known = self._sign * self._scores[evidence.rows]
        self._is_known = ~np.isnan(known)
        self._estimates = _estimates(evidence, known)
        names = np.array(evidence.names)[evidence.rows]
        self._places = np.lexsort((names, -evidence.belief.mean, -self._estimates.middle))
        self._diverged = np.setdiff1d(np.arange(len(evidence.names)), evidence.rows)
        self.order: np.ndarray = np.r_[evidence.rows[self._places], self._diverged]

    def with_scores(self, scores: Any) -> Self:
        """Return the ranking that these scores give, together with the earlier ones. No network runs again.

        Args:
            scores: A dict by index or file, or a list with None where a score is unknown.
        """
        added = scores_by_row(scores, self.evidence.names)
        return type(self)(self.evidence, dict(enumerate(self._scores)) | added, self._sign < 0)

    def suggest(self, count: int) -> np.ndarray:
        """Return up to `count` indices of networks without a score: those that are likeliest to be the best.

        With no real inputs and too few scores to fit, they are spread over the order instead.
        """
        if not isinstance(count, Integral) or count < 0:
            raise InputError(f"suggest: expected a count from 0 up, not {count!r:.60}.")
        places = self._places[~self._is_known[self._places]]
        if np.isinf(self._deviations[places]).any():
            chosen = places[np.linspace(0, len(places) - 1, min(count, len(places))).round().astype(int)]
        else:
            chosen = places[np.argsort(-self._estimates.hope[places], kind="stable")[:count]]
        return self.evidence.rows[chosen]

    @cached_property
    def _deviations(self) -> np.ndarray:
        """Those of each network's difference from the first. The luck that two share cancels."""
        (middle, low, high, _), first = self._estimates, self._places[0]
        if self.evidence.has_real_inputs and not self._is_known.any():
            return self.evidence.belief.deviation_from(first)
        return np.hypot(high - middle, middle[first] - low[first]) / Z

    @cached_property
    def table(self) -> pa.Table:
        evidence, count = self.evidence, len(self.order)

        def column(values: np.ndarray) -> pa.Array:
            whole = np.full(count, np.nan)
            whole[evidence.rows] = values
            return pa.array(whole, from_pandas=True)

        middle, may_be_best = self._estimates.middle, np.zeros(count, bool)
        may_be_best[evidence.rows] = _may_be_best(middle.max() - middle, self._deviations)
        sign = self._sign if self._is_known.any() else 1
        estimate, *ends = (np.clip(sign * values, *self._bounds()) for values in self._estimates[:3])
        columns = [
            list(map(printable, evidence.names)),
            np.argsort(self.order) + 1,
            *map(column, (estimate, *ends[::sign])),
            may_be_best,
            pa.array(self._scores, from_pandas=True),
        ]
        signals = {name: column(values) for name, values in evidence.means.items()}
        return pa.table(dict(zip(RANKING.names, columns, strict=True)) | signals, metadata=RANKING.metadata)

    def _bounds(self) -> tuple[float, float]:
        """A classifier's scores are taken as fractions if all that are known are, and a loss as positive."""
        scores, kind = self._scores[~np.isnan(self._scores)], self.evidence.signals.kind
        if not self._is_known.any():
            return {"classes": (0, 1), "values": (-np.inf, 1), "likelihoods": (-np.inf, 0)}[kind]
        if scores.min() < 0 or (self._sign > 0 and kind != "classes"):
            return -np.inf, np.inf
        return 0, 1 if self._sign > 0 and scores.max() <= 1 else np.inf

    @cached_property
    def notes(self) -> list[str]:
        evidence, known = self.evidence, int(self._is_known.sum())
        signals, inputs = (
            evidence.signals,
            f"{evidence.probes:,} {'inputs' if evidence.has_real_inputs else 'random probes'}",
        )
        weights = sorted(evidence.belief.weights.items(), key=lambda pair: -pair[1])
        mixture = ", ".join(f"{name} ({weight:.0%})" for name, weight in weights[:4] if weight)
        mixture += " and others" if len(weights) > 4 and weights[4][1] else ""
        labelled = "with their labels" if evidence.labels is not None else "without labels"
        sources = [
            f"{inputs} {labelled}, through {mixture}"
            if evidence.has_real_inputs
            else f"the responses to {inputs}"
        ]
        sources += [f"{known:,} known {'score' if known == 1 else 'scores'}"] if known else []
        units = (
            f"in the scores' units, and {'lower' if self._sign < 0 else 'higher'} is better"
            if known
            else f"of {UNITS[signals.kind]}"
        )
        notes = [
            f"It relies on {', and on '.join(sources)}.",
            f"Estimates are {units}. Intervals are {LEVEL:.0%}.",
        ]
        if signals.agreement is not None and evidence.has_real_inputs:
            notes.append(
                f"{signals.runs:,} runs vote. They agree by {signals.agreement:.2f}, where 0 is chance."
            )
        if not signals.has_truth and not evidence.task and evidence.has_real_inputs:
            taken, other = (
                ("class scores", "regression") if signals.kind == "classes" else ("values", "classification")
            )
            notes.append(f"The outputs are taken as {taken}. If they are not, give the task '{other}'.")
        if self._is_known.all() and evidence.has_real_inputs:
            first = evidence.names[evidence.rows[evidence.belief.mean.argmax()]]
            notes.append(
                f"Every score is known, so the order is theirs. On the inputs alone, {first} is first."
            )
        return notes

    @cached_property
    def warnings(self) -> list[str]:
        evidence, signals, warnings = self.evidence, self.evidence.signals, []
        if len(self._diverged):
            clause = "networks whose weights or outputs are NaN or infinite, which rank last"
            warnings.append(warning_about(clause, [evidence.names[row] for row in self._diverged]))
        if not evidence.has_real_inputs and np.isinf(self._estimates.high).any():
            warnings.append(
                f"Without real inputs, or at least {FEW_SCORES} different scores, this order says little. "
                "Give inputs as the probes, or evaluate the suggested networks and give their scores."
            )
        elif evidence.has_real_inputs and not signals.has_truth and not self._is_known.all():
            if signals.runs < FEW_RUNS:
                warnings.append(
                    f"Fewer than {FEW_RUNS} runs make no consensus to trust. Give labels for the inputs."
                )
            elif (signals.agreement or 0) < LITTLE_AGREEMENT:
                warnings.append(
                    "The networks agree too little for their consensus to be trusted, so the intervals are "
                    "wide. Give labels for the inputs."
                )
        return warnings

    def __repr__(self) -> str:
        return (
            f"<Ranking of {len(self.order):,} networks; the first is {self.evidence.names[self.order[0]]!r}>"
        )


def _estimates(evidence: Evidence, scores: np.ndarray) -> Estimates:
    """Return them for the networks that have not diverged. Higher is better, and an unknown score is NaN."""
    belief, rows = evidence.belief, np.flatnonzero(~np.isnan(scores))
    known, endless = scores[rows], np.full(len(scores), np.inf)
    if len(rows) == len(scores):
        return Estimates(scores, scores, scores, scores)
    if evidence.has_real_inputs and not len(rows):
        return _from_belief(evidence)
    if evidence.has_real_inputs:
        are_percentages = evidence.signals.kind == "classes" and 1 < known.max() <= 100
        estimates = known_scores.with_belief(
            belief, evidence.blocks, rows, known, 100 if are_percentages else 1
        )
    elif len(set(known)) >= FEW_SCORES:
        estimates = known_scores.from_features(evidence.blocks, rows, known)
    else:
        estimates = Estimates(
            np.full(len(scores), known.mean()) if len(rows) else belief.mean, -endless, endless, endless
        )
    return Estimates(*(np.where(np.isnan(scores), values, scores) for values in estimates))


def _from_belief(evidence: Evidence) -> Estimates:
    mean, margin = evidence.belief.mean, Z * evidence.belief.deviation()
    hope = mean + ndtri(HOPE) * evidence.belief.deviation_from(int(mean.argmax()))
    return Estimates(mean, mean - margin, mean + margin, hope)


def _may_be_best(gaps: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """Return which networks cannot be told from the first, given their gaps to it.

    Many networks that are each unlikely to beat the first may well include one that does. So networks are
    ruled out, the least likely first, only while their chances add up to at most 1 - LEVEL.
    """
    separations = np.divide(gaps, deviations, out=np.where(gaps > 0, np.inf, 0), where=deviations > 0)
    chances = ndtr(-separations)
    rising = np.sort(chances)
    return chances >= rising[np.searchsorted(rising.cumsum(), 1 - LEVEL, "right")]
