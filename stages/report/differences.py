"""Differences between methods on one test split, each with a bootstrap interval over its groups."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise, product, starmap

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.reports.pages import TextTable
from hiddenprobe.tasks.bootstrap import LEVEL, RESAMPLES, Resamples
from stages.report.config import ReportConfig
from stages.report.fits import ReportedFit, by_method, mean_and_error

DIFFERENCES = arrow.versioned(
    "differences",
    1,
    [
        *((name, pa.string()) for name in ("method", "study_value", "other", "other_study_value", "metric")),
        *((name, pa.float64()) for name in ("difference", "low", "high")),
        ("groups", pa.int64()),
    ],
)
CAPTION = (
    f"Test scores, as means over seeds, with the central {LEVEL:.0%} of {RESAMPLES:,} bootstrap draws of the "
    "test split's groups. An interval covers the choice of test networks, and not the choice of seeds."
)


@dataclass(frozen=True, eq=False)
class MethodScores:
    """A method's test scores at one value of the study."""

    fits: Sequence[ReportedFit]
    resamples: Resamples  # shared by the methods with the same test split
    draws: np.ndarray  # its mean score over seeds, in each bootstrap draw

    @property
    def method(self) -> str:
        return self.fits[0].summary.method

    @property
    def value(self) -> str | None:
        return self.fits[0].case.value

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.resamples.score_interval(self.draws, self.fits[0].task)


@dataclass(frozen=True)
class Difference:
    """The `first` method's test score, minus the `second`'s."""

    first: MethodScores
    second: MethodScores

    @property
    def paired(self) -> bool:
        """Whether both were tested on the same networks."""
        return self.first.resamples is self.second.resamples

    @property
    def size(self) -> float:
        return mean_and_error(self.first.fits, "test")[0] - mean_and_error(self.second.fits, "test")[0]

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.first.resamples.interval(self.first.draws - self.second.draws)


def scores_by_case(config: ReportConfig, fits: Sequence[ReportedFit]) -> list[list[MethodScores]]:
    """Return each method's scores, at each value of the study. An empty test split gives none."""
    resamples: dict[bytes, Resamples] = {}
    scored: dict[str, tuple[Resamples, np.ndarray]] = {}  # by commit, since a study's values share fits

    def score(fit: ReportedFit) -> tuple[Resamples, np.ndarray]:
        if fit.artifact.commit not in scored:
            rows = fit.test_rows
            split_hash = rows.select("model_id", "group").hash_rows().to_numpy().tobytes()
            split_hash += rows["label"].to_numpy().tobytes()
            if split_hash not in resamples:
                resamples[split_hash] = Resamples(rows["group"].rank("dense").to_numpy())
            columns = rows["label"].to_numpy(), rows["prediction"].to_numpy()
            scored[fit.artifact.commit] = (
                resamples[split_hash],
                resamples[split_hash].scores(*columns, fit.task),
            )
        return scored[fit.artifact.commit]

    return [
        [
            MethodScores(
                method_fits, score(method_fits[0])[0], np.mean([score(fit)[1] for fit in method_fits], 0)
            )
            for method_fits in by_method(fits, case).values()
            if "test" in method_fits[0].scores
        ]
        for case in config.cases
    ]


def every_pair(cases: Sequence[Sequence[MethodScores]]) -> list[Difference]:
    """Pair the methods within each value of the study and with the next, if they share a test split."""
    pairs = [pair for case in cases for pair in combinations(case, 2)]
    pairs += [pair for neighbours in pairwise(cases) for pair in product(*neighbours)]
    return [difference for difference in starmap(Difference, pairs) if difference.paired]


def stored(differences: Sequence[Difference]) -> pa.Table:
    rows = [
        (
            difference.first.method,
            difference.first.value,
            difference.second.method,
            difference.second.value,
            difference.first.fits[0].summary.metric,
            None if math.isnan(difference.size) else difference.size,
            *(difference.interval or (None, None)),
            difference.first.resamples.groups,
        )
        for difference in differences
    ]
    return pa.Table.from_pylist([dict(zip(DIFFERENCES.names, row, strict=True)) for row in rows], DIFFERENCES)


def _worth_showing(studied: str | None, cases: Sequence[Sequence[MethodScores]]) -> Iterator[Difference]:
    """Compare the first method with the rest, and the rest with ProbeGen at as many probes and more."""
    probegens = [
        next((scores for scores in case if scores.fits[0].summary.paper_name == "ProbeGen"), None)
        for case in cases
    ]
    for case, probegen, next_probegen in zip(cases, probegens, [*probegens[1:], None], strict=True):
        yield from (Difference(case[0], other) for other in case[1:])
        if probegen and probegen is not case[0]:
            yield from (Difference(scores, probegen) for scores in case[1:] if scores is not probegen)
        if next_probegen and studied == "probes.count":
            probing = (
                scores
                for scores in case
                if scores.fits[0].summary.mode in ("joint", "cached") and scores is not probegen
            )
            yield from (Difference(scores, next_probegen) for scores in probing)


def table(config: ReportConfig, cases: Sequence[Sequence[MethodScores]]) -> TextTable:
    """Return the differences that are worth showing. The table is empty if there are none."""

    def named(scores: MethodScores) -> str:
        return scores.fits[0].label + (f" at {scores.value}" if config.studied else "")

    rows = [
        [
            named(difference.first),
            named(difference.second),
            "undefined" if math.isnan(difference.size) else f"{difference.size:+.3f}",
            "{:+.3f} to {:+.3f}".format(*difference.interval) if difference.interval else "undefined",
            f"{difference.first.resamples.groups:,}",
        ]
        for difference in _worth_showing(config.studied, cases)
        if difference.paired
    ]
    return [["method", "minus", "difference", f"{LEVEL:.0%} interval", "test groups"], *rows] if rows else []
