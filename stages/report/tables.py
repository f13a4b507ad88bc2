"""The report's numbers."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.tasks.task import Task
from hiddenprobe.zoo.info import ZooInfo
from stages.report import paper
from stages.report.config import Case, ReportConfig
from stages.support.files import Artifact
from stages.support.summaries import FitSummary, ScoresSummary, ZooSummary
from stages.support.units import format_duration

RESULTS = arrow.versioned(
    "results",
    1,
    [
        ("method", pa.string()),
        ("mode", pa.string()),
        ("seed", pa.int64()),
        ("split", pa.string()),
        ("metric", pa.string()),
        ("value", pa.float64()),
        ("study", pa.string()),
        ("study_value", pa.string()),
    ],
)
FORWARDS = {"trained": "the function that was trained", "probegen": "as ProbeGen's code runs it"}

TextTable = list[list[str]]  # the header, then the rows


def task_of(artifact: Artifact) -> Task:
    """Return the task of a fit or a sweep, as its predictor records it."""
    return ZooInfo(**(artifact.folder / "predictor/predictor.json").read_json()["zoo"]).task


@dataclass(frozen=True)
class ReportedFit:
    """A fit, at one value of the study."""

    artifact: Artifact
    case: Case
    scores: Mapping[str, Any]  # by split, those of other zoos included

    @cached_property
    def summary(self) -> FitSummary:
        return FitSummary.of(self.artifact)

    @cached_property
    def task(self) -> Task:
        return task_of(self.artifact)

    def score(self, split: str, metric: str | None = None) -> float | None:
        return self.scores.get(split, {}).get(metric or self.summary.metric)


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
    fits_by_method: dict[str, list[ReportedFit]] = {}
    for fit in fits:
        if fit.case == case:
            fits_by_method.setdefault(fit.summary.method, []).append(fit)
    return fits_by_method


def results(config: ReportConfig, fits: Sequence[ReportedFit]) -> pa.Table:
    rows = [
        (
            fit.summary.method,
            fit.summary.mode,
            fit.summary.seed,
            split,
            metric,
            value,
            config.studied,
            fit.case.value,
        )
        for fit in fits
        for split, scores in fit.scores.items()
        for metric, value in scores.items()
    ]
    return pa.Table.from_pylist([dict(zip(RESULTS.names, row, strict=True)) for row in rows], RESULTS)


def mean_and_error(fits: Sequence[ReportedFit], split: str, metric: str | None = None) -> tuple[float, float]:
    """Return a metric's mean over seeds and its standard error, each NaN where it is undefined."""
    values = np.array([fit.score(split, metric) for fit in fits], float)
    return values.mean(), values.std(ddof=1) / math.sqrt(len(values)) if len(values) > 1 else math.nan


def _cell(fits: Sequence[ReportedFit], split: str, metric: str | None = None) -> str:
    mean, error = mean_and_error(fits, split, metric)
    if math.isnan(mean):
        return "undefined"
    return f"{mean:.3f}" if math.isnan(error) else f"{mean:.3f} ± {error:.3f}"


def headline_table(
    config: ReportConfig, inputs: Mapping[str, Artifact], fits: Sequence[ReportedFit]
) -> TextTable:
    rows = []
    for case in config.cases:
        quoted = paper.scores(case, inputs)
        for method, method_fits in by_method(fits, case).items():
            first = method_fits[0]
            row = {
                config.studied or "": case.value,
                "method": method,
                "mode": first.summary.mode,
                "seeds": str(len(method_fits)),
            }
            row[f"test {first.task.metric_title}"] = _cell(method_fits, "test")
            if "roc_auc" in first.scores.get("test", {}):
                row["test ROC AUC"] = _cell(method_fits, "test", "roc_auc")
            # The paper learns its probes, so a cached fit has no figure there.
            row["paper (quoted)"] = (
                quoted.get(first.summary.paper_name or "") if first.summary.mode != "cached" else None
            )
            row |= {
                split: _cell(method_fits, split) for split in first.scores if split not in ("val", "test")
            }
            row["validation"], row["parameters"] = _cell(method_fits, "val"), f"{first.summary.parameters:,}"
            row["training"] = format_duration(
                sum(fit.summary.train_seconds for fit in method_fits) / len(method_fits)
            )
            rows.append(row)
    filled = {name for row in rows for name, cell in row.items() if cell}
    header = list(dict.fromkeys(name for row in rows for name in row if name in filled))
    return [header, *([row.get(name) or "" for name in header] for row in rows)]


def notes(config: ReportConfig, inputs: Mapping[str, Artifact], fits: Sequence[ReportedFit]) -> list[str]:
    """Return the caveats that are printed under the table of scores."""
    lines = []
    for case in config.cases:
        source = inputs[case.source]
        zoo = ZooSummary.of(source)
        if source.stage == "build":
            lines.append(
                f"The zoo ({case.zoo}) was trained here, so these are not a published benchmark's scores."
            )
        elif case.zoo == "folder":
            label_remarks = next(fit.summary.label_remarks for fit in fits if fit.case == case)
            lines += zoo.remarks if label_remarks is None else label_remarks + zoo.checkpoint_remarks
        elif paper.scores(case, inputs):
            lines.append(
                f"The zoo is the complete {case.zoo}. Quoted figures are the paper's, and were not run here."
            )
        else:
            lines.append(
                f"The zoo is not verified as the complete {case.zoo}, so these are not its benchmark scores."
            )
        if rejected := sum(zoo.counts.get("rejected", {}).values()):
            lines.append(f"{rejected:,} of its networks were rejected; see rejects.parquet.")
        lines.append(f"Forward pass: {case.forward} ({FORWARDS[case.forward]}).")
    ceilings = sorted(
        {f"{value:.3f}" for fit in fits if (value := fit.score("test", "tau_ceiling")) is not None}
    )
    if ceilings:
        span = " to ".join(dict.fromkeys([ceilings[0], ceilings[-1]]))
        lines.append(f"Tied test labels cap tau at {span} for predictions without ties.")
    if len({fit.summary.seed for fit in fits}) > 1:
        lines.append("Scores are the mean ± the standard error over seeds.")
    return list(dict.fromkeys(lines))


def escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#])", r"\\\1", " ".join(text.split()))


def markdown(heading: str, table: TextTable, notes: Sequence[str]) -> str:
    rows = [f"| {' | '.join(map(escape_markdown, row))} |" for row in table]
    rows.insert(1, "|" + "---|" * len(table[0]))
    return "\n\n".join([heading, "\n".join(rows), *map(escape_markdown, notes)]) + "\n"
