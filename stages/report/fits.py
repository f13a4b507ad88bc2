"""The fits that a report is made from."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from hiddenprobe.core.root_layout import DESCRIPTION
from hiddenprobe.tasks.registry import stored_task
from hiddenprobe.tasks.task import Target, Task
from hiddenprobe.zoo.info import ZooInfo
from stages.jobs.files import Artifact
from stages.jobs.summaries import FitSummary, ScoresSummary
from stages.report.config import Case, ReportConfig


def task_of(sweep: Artifact) -> Task:
    return ZooInfo(**(sweep.folder / "predictor" / DESCRIPTION).read_json()["zoo"]).task


@dataclass(frozen=True)
class ReportedFit:
    """A fit, or a table of predictions from elsewhere, at one value of the study."""

    artifact: Artifact
    case: Case
    scores: Mapping[str, Any]  # by split, those of other zoos included

    @cached_property
    def summary(self) -> FitSummary:
        return FitSummary.of(self.artifact)

    @property
    def label(self) -> str:
        return self.case.labels.get(self.summary.method, self.summary.method)

    @property
    def is_external(self) -> bool:
        return self.summary.mode == "external"

    @cached_property
    def task(self) -> Task:
        return stored_task(**self.summary.task)

    @cached_property
    def test_rows(self) -> pl.DataFrame:
        return pl.read_parquet((self.artifact.folder / "predictions.parquet").read()).filter(split="test")

    def test_targets(self) -> Iterator[Target]:
        """Yield each target that has test labels."""
        rows = self.test_rows
        if len(rows):
            predictions = np.array(rows["probabilities" if self.task.categorical else "prediction"].to_list())
            yield from (
                target
                for target in self.task.by_target(rows["label"].to_numpy(), predictions)
                if len(target.rows)
            )

    def score(self, split: str, metric: str | None = None) -> float | None:
        return self.scores.get(split, {}).get(metric or self.summary.metric)


Methods = Mapping[str, Sequence[ReportedFit]]  # by label


def fits_of(config: ReportConfig, inputs: Mapping[str, Artifact]) -> list[ReportedFit]:
    def scores(*names: str) -> dict[str, Any]:
        return {
            split: by_metric
            for name in names
            for split, by_metric in ScoresSummary.of(inputs[name]).scores.items()
        }

    return [
        ReportedFit(inputs[name], case, scores(name, *transfers))
        for case in config.cases
        for name, transfers in case.fits.items()
    ]


def by_method(fits: Sequence[ReportedFit], case: Case) -> dict[str, list[ReportedFit]]:
    """Return the case's fits by their method's label."""
    fits_by_method: dict[str, list[ReportedFit]] = {}
    for fit in fits:
        if fit.case == case:
            fits_by_method.setdefault(fit.label, []).append(fit)
    return fits_by_method


def mean_and_error(fits: Sequence[ReportedFit], split: str, metric: str | None = None) -> tuple[float, float]:
    """Return a metric's mean over seeds and its standard error, each NaN where it is undefined."""
    values = np.array([fit.score(split, metric) for fit in fits], float)
    return values.mean(), values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.nan
