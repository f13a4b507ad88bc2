"""Differences between methods on one test split, each with a bootstrap interval over its groups."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise, product, starmap

import numpy as np
import polars as pl
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.tasks.bootstrap import LEVEL, RESAMPLES, Resamples
from stages.report.config import ReportConfig
from stages.report.tables import Fitted, Table, by_method, mean_and_error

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
class Entry:
    """A method at one value of the study."""

    fits: Sequence[Fitted]
    resamples: Resamples  # shared by the entries with the same test split
    drawn: np.ndarray  # its mean score in each draw

    @property
    def method(self) -> str:
        return self.fits[0].summary.method

    @property
    def value(self) -> str | None:
        return self.fits[0].case.value


@dataclass(frozen=True)
class Difference:
    entry: Entry
    other: Entry

    @property
    def paired(self) -> bool:
        """Whether both were tested on the same networks."""
        return self.entry.resamples is self.other.resamples

    @property
    def size(self) -> float:
        return mean_and_error(self.entry.fits, "test")[0] - mean_and_error(self.other.fits, "test")[0]

    @property
    def interval(self) -> tuple[float, float] | None:
        return self.entry.resamples.interval(self.entry.drawn - self.other.drawn)


def entries_of(config: ReportConfig, fits: Sequence[Fitted]) -> list[list[Entry]]:
    """For each value of the study, its methods. There are none where the test split is empty."""
    splits: dict[bytes, Resamples] = {}
    scored: dict[str, tuple[Resamples, np.ndarray]] = {}  # by commit, since a study's values share fits

    def score(fit: Fitted) -> tuple[Resamples, np.ndarray]:
        if fit.artifact.commit not in scored:
            rows = pl.read_parquet((fit.artifact.folder / "predictions.parquet").read()).filter(split="test")
            split = rows.select("model_id", "group", "label").hash_rows().to_numpy().tobytes()
            if split not in splits:
                splits[split] = Resamples(rows["group"].rank("dense").to_numpy())
            columns = rows["label"].to_numpy(), rows["prediction"].to_numpy()
            scored[fit.artifact.commit] = splits[split], splits[split].scores(*columns, fit.task)
        return scored[fit.artifact.commit]

    return [
        [
            Entry(own, score(own[0])[0], np.mean([score(fit)[1] for fit in own], 0))
            for own in by_method(fits, case).values()
            if "test" in own[0].scores and len(fits) > len(own)
        ]
        for case in config.cases
    ]


def every_pair(cases: Sequence[Sequence[Entry]]) -> list[Difference]:
    """Within each value of the study, and from each value to the next if they test on the same networks."""
    pairs = [pair for case in cases for pair in combinations(case, 2)]
    pairs += [pair for neighbours in pairwise(cases) for pair in product(*neighbours)]
    return [each for each in starmap(Difference, pairs) if each.paired]


def stored(differences: Sequence[Difference]) -> pa.Table:
    rows = [
        (
            *(each.entry.method, each.entry.value, each.other.method, each.other.value),
            each.entry.fits[0].summary.metric,
            None if math.isnan(each.size) else each.size,
            *(each.interval or (None, None)),
            each.entry.resamples.groups,
        )
        for each in differences
    ]
    return pa.Table.from_pylist([dict(zip(DIFFERENCES.names, row, strict=True)) for row in rows], DIFFERENCES)


def _worth_showing(studied: str | None, cases: Sequence[Sequence[Entry]]) -> Iterator[Difference]:
    """The first method against the rest, and the rest against ProbeGen: with as many probes, then more."""
    controls = [next((e for e in case if e.fits[0].summary.paper_name == "ProbeGen"), None) for case in cases]
    for case, control, following in zip(cases, controls, [*controls[1:], None], strict=True):
        yield from (Difference(case[0], other) for other in case[1:])
        if control and control is not case[0]:
            yield from (Difference(entry, control) for entry in case[1:] if entry is not control)
        if following and studied == "probes.count":
            probing = (
                entry for entry in case if entry.fits[0].summary.mode != "weights" and entry is not control
            )
            yield from (Difference(entry, following) for entry in probing)


def table(config: ReportConfig, cases: Sequence[Sequence[Entry]]) -> Table:
    """Empty if there is nothing to compare."""

    def named(entry: Entry) -> str:
        return f"{entry.method} at {entry.value}" if config.studied else entry.method

    rows = [
        [
            named(each.entry),
            named(each.other),
            "undefined" if math.isnan(each.size) else f"{each.size:+.3f}",
            "{:+.3f} to {:+.3f}".format(*each.interval) if each.interval else "undefined",
            f"{each.entry.resamples.groups:,}",
        ]
        for each in _worth_showing(config.studied, cases)
        if each.paired
    ]
    return [["method", "minus", "difference", f"{LEVEL:.0%} interval", "test groups"], *rows] if rows else []
