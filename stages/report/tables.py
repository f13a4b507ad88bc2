"""The report's numbers."""

import math
from collections.abc import Mapping, Sequence

import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import listed
from hiddenprobe.core.units import format_duration
from hiddenprobe.reports.pages import TextTable
from hiddenprobe.tasks.bootstrap import LEVEL
from hiddenprobe.tasks.calibration import COVERAGE
from stages.jobs.files import Artifact
from stages.jobs.summaries import ZooSummary
from stages.report import paper
from stages.report.config import ReportConfig
from stages.report.fits import ReportedFit, by_method, mean_and_error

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

# The test metrics that have a column beside the headline one, where the task has them.
FURTHER_METRICS = {"roc_auc": "test ROC AUC", "spearman": "Spearman", "r2": "R²", "coverage": "coverage"}
INTERVAL = f"{LEVEL:.0%} interval"

# The bootstrap interval of each method's test score, by the study's value and the method's name.
Intervals = Mapping[tuple[str | None, str], tuple[float, float] | None]


def results(config: ReportConfig, fits: Sequence[ReportedFit]) -> pa.Table:
    rows = []
    for fit in fits:
        of_fit = fit.summary.model_dump(include={"method", "mode", "seed"})
        of_fit |= {"study": config.studied, "study_value": fit.case.value}
        for split, scores in fit.scores.items():
            rows += [of_fit | {"split": split, "metric": name, "value": scores[name]} for name in scores]
    return pa.Table.from_pylist(rows, RESULTS)


def _cell(fits: Sequence[ReportedFit], split: str, metric: str | None = None) -> str:
    mean, error = mean_and_error(fits, split, metric)
    if fits[0].is_external and split not in fits[0].scores:
        return ""
    if math.isnan(mean):
        return "undefined"
    return f"{mean:.3f}" if math.isnan(error) else f"{mean:.3f} ± {error:.3f}"


def headline_table(
    config: ReportConfig, inputs: Mapping[str, Artifact], fits: Sequence[ReportedFit], intervals: Intervals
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
            interval = intervals.get((case.value, first.summary.method))
            row[INTERVAL] = interval and "{:.3f} to {:.3f}".format(*interval)
            row |= _further_cells(method_fits)
            # The paper learns its probes, so a cached fit has no figure there.
            row["paper (quoted)"] = (
                quoted.get(first.summary.paper_name or "") if first.summary.mode != "cached" else None
            )
            row |= {
                split: _cell(method_fits, split) for split in first.scores if split not in ("val", "test")
            }
            row["validation"] = _cell(method_fits, "val")
            if not first.is_external:
                seconds = sum(fit.summary.train_seconds for fit in method_fits) / len(method_fits)
                row |= {"parameters": f"{first.summary.parameters:,}", "training": format_duration(seconds)}
            rows.append(row)
    return _filled_columns(rows)


def target_table(config: ReportConfig, fits: Sequence[ReportedFit]) -> TextTable:
    """Return each target's own test scores. With one target it is empty."""
    rows = []
    for case in config.cases:
        methods = by_method(fits, case)
        for target in next(iter(methods.values()))[0].test_targets():
            for method, method_fits in methods.items() if target.name else ():
                row = {config.studied or "": case.value, "target": target.name, "method": method}
                row["networks"] = f"{len(target.rows):,}"
                row[f"test {target.task.metric_title}"] = _cell(
                    method_fits, "test", f"{target.task.metric}/{target.name}"
                )
                rows.append(row | _further_cells(method_fits, f"/{target.name}"))
    return _filled_columns(rows) if rows else []


def _further_cells(fits: Sequence[ReportedFit], suffix: str = "") -> dict[str, str | None]:
    known = fits[0].scores.get("test", {})
    return {
        title: _cell(fits, "test", metric + suffix) if metric + suffix in known else None
        for metric, title in FURTHER_METRICS.items()
    }


def _filled_columns(rows: Sequence[Mapping[str, str | None]]) -> TextTable:
    filled = {name for row in rows for name, cell in row.items() if cell}
    header = list(dict.fromkeys(name for row in rows for name in row if name in filled))
    return [header, *([row.get(name) or "" for name in header] for row in rows)]


def subject(config: ReportConfig, fits: Sequence[ReportedFit]) -> list[str]:
    """Say what was predicted, in what units, and from which zoo."""
    lines = []
    for case in config.cases:
        first = next(fit for fit in fits if fit.case == case)
        task, rows = first.task, first.test_rows
        targets = [
            name if task.categorical else f"{name} (in {units or 'the units of its column'})"
            for name, units in case.targets.items()
        ]
        kind = ""
        if task.categorical:
            names = task.classes or task.target_names or ()
            kind = f", as {'one' if task.classes else 'any'} of {len(names):,} classes"
            kind += "" if names == tuple(targets) else f" ({listed(names)})"
        lines.append(
            f"Predicted: {listed(targets)}{kind}, from {case.origin}. "
            f"The test split has {len(rows):,} networks in {rows['group'].n_unique():,} groups."
        )
    return list(dict.fromkeys(lines))


def caveats(config: ReportConfig, inputs: Mapping[str, Artifact], fits: Sequence[ReportedFit]) -> list[str]:
    """Return what a reader of the scores must be told, wherever the table goes."""
    lines = []
    for case in config.cases:
        if inputs[case.source].stage == "build":
            lines.append(
                f"The zoo ({case.zoo}) was trained here, so these are not a published benchmark's scores."
            )
        elif paper.scores(case, inputs):
            lines.append(
                f"The zoo is the complete {case.zoo}. Quoted figures are the paper's, and were not run here."
            )
        elif case.zoo != "folder":
            lines.append(
                f"The zoo is not verified as the complete {case.zoo}, so these are not its benchmark scores."
            )
    if len({fit.summary.seed for fit in fits}) > 1:
        lines.append("Scores are the mean ± the standard error over seeds.")
    if any(fit.test_rows["group"].n_unique() > 1 for fit in fits):
        lines.append(f"The {INTERVAL} is a bootstrap over the test split's groups.")
    if any(fit.score("test", "coverage") is not None for fit in fits):
        lines.append(
            f"Coverage is the fraction of test labels within their {COVERAGE:.0%} prediction interval."
        )
    if pooled := dict.fromkeys(fit.label for fit in fits if fit.summary.is_cross_validated):
        lines.append(
            "Validated by leaving out each group in turn, and trained on all but the test groups: "
            f"{', '.join(pooled)}."
        )
    if plain := [fit.label for fit in fits if fit.is_external and not fit.summary.settings]:
        lines.append(
            f"{plain[0]} is plain accuracy on the probes, or a regressor's R², through a fitted line."
        )
    if external := dict.fromkeys(
        fit.label for fit in fits if fit.is_external and "predictions" in fit.summary.settings
    ):
        lines.append(
            f"Predicted elsewhere, with no check of what they were trained on: {', '.join(external)}."
        )
    return list(dict.fromkeys(lines))


def notes(config: ReportConfig, inputs: Mapping[str, Artifact], fits: Sequence[ReportedFit]) -> list[str]:
    """Return the caveats, and then the warnings of this run, which are printed under the table of scores."""
    lines = caveats(config, inputs, fits)
    lines += [fit.summary.uncalibrated for fit in fits if fit.summary.uncalibrated]
    for case in config.cases:
        zoo = ZooSummary.of(inputs[case.source])
        lines += next(fit.summary.zoo_warnings for fit in fits if fit.case == case)
        if rejected := sum(zoo.counts.get("rejected", {}).values()):
            lines.append(f"{rejected:,} of its networks were rejected; see rejects.parquet.")
        lines.append(f"Forward pass: {case.forward} ({FORWARDS[case.forward]}).")
    single_targets = (fit for fit in fits if not fit.task.target_names)
    ceilings = sorted(
        {f"{value:.3f}" for fit in single_targets if (value := fit.score("test", "tau_ceiling")) is not None}
    )
    if ceilings:
        span = " to ".join(dict.fromkeys([ceilings[0], ceilings[-1]]))
        lines.append(f"Tied test labels cap tau at {span} for predictions without ties.")
    return list(dict.fromkeys(lines))
