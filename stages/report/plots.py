"""The report's plots of scores, costs and sweeps."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from hiddenprobe.core.units import format_duration
from hiddenprobe.reports import charts
from hiddenprobe.reports.command_line import without_paths
from hiddenprobe.reports.pages import Page, Plot, Section, columns_of
from hiddenprobe.tasks.bootstrap import LEVEL
from stages.jobs.files import Artifact
from stages.jobs.summaries import SweepSummary
from stages.report.config import ReportConfig
from stages.report.differences import MethodScores
from stages.report.fits import Methods, ReportedFit, by_method, mean_and_error, task_of

OUTCOMES = {
    "chosen": (charts.RED, "diamond"),
    "finished": (charts.BLUE, "circle"),
    "stopped": (charts.GREY, "cross"),
}


def scores(page: Page, methods: Sequence[MethodScores]) -> list[Plot]:
    rows = [
        {"method": each.fits[0].label, "score": mean_and_error(each.fits, "test")[0]}
        | dict(zip(("low", "high"), each.interval or (None, None), strict=True))
        for each in methods
    ]
    if not rows:
        return []
    title = f"test {methods[0].fits[0].task.metric_title}, with its {LEVEL:.0%} interval"
    chart = page.chart(columns_of(rows)).encode(alt.Y("method:N", sort=None, title=None))
    bars = chart.mark_rule(strokeWidth=2).encode(alt.X("low:Q", title=title), x2="high:Q")
    points = chart.mark_point(size=90, opacity=1).encode(alt.X("score:Q", title=title))
    return [Plot(alt.layer(bars, points).properties(height=24 * len(rows)), list(rows[0]))]


def _with_error(fits: Sequence[ReportedFit]) -> dict[str, Any]:
    mean, error = mean_and_error(fits, "test")
    return {"method": fits[0].label, "score": mean, "_low": mean - error, "_high": mean + error}


def _error_bars(chart: Any, x: Any, fits: Sequence[ReportedFit], is_joined: bool) -> Any:
    series = charts.by_series(list(dict.fromkeys(fit.label for fit in fits)))
    title = f"test {fits[0].task.metric_title}"
    chart, y = chart.encode(x, color=series["color"]), alt.Y("score:Q", title=title)
    layers = [chart.mark_rule().encode(alt.Y("_low:Q", title=title), y2="_high:Q")]
    layers += [chart.mark_line(tooltip=None).encode(y)] if is_joined else []
    return alt.layer(*layers, chart.mark_point(size=80, opacity=1).encode(y, **series))


def study(page: Page, config: ReportConfig, fits: Sequence[ReportedFit]) -> list[Plot]:
    if len(config.cases) < 2:
        return []
    rows = [
        _with_error(method_fits) | {"value": str(case.value)}
        for case in config.cases
        for method_fits in by_method(fits, case).values()
    ]
    values = [str(case.value) for case in config.cases]
    x = alt.X("value:N", title=config.studied, scale=alt.Scale(domain=values), axis=alt.Axis(labelAngle=0))
    return [Plot(_error_bars(page.chart(columns_of(rows)), x, fits, True), ["method", "value", "score"])]


def costs(page: Page, methods: Methods) -> list[Plot]:
    if len(methods) < 2:
        return []
    rows = [
        _with_error(fits)
        | {"training seconds": float(np.mean([fit.summary.train_seconds for fit in fits]))}
        | {"parameters": float(np.mean([fit.summary.parameters for fit in fits]))}
        for fits in methods.values()
    ]
    chart, plots = page.chart(columns_of(rows)), []
    for cost in ("training seconds", "parameters"):
        x = alt.X(
            f"{cost}:Q",
            scale=alt.Scale(type="log", nice=False, padding=15),
            axis=alt.Axis(format="~s" if cost == "parameters" else "~r"),
        )
        positive = chart.transform_filter(f"{charts.value_of(cost)} > 0")
        plots.append(
            Plot(
                _error_bars(positive, x, [fits[0] for fits in methods.values()], False),
                ["method", "score", cost],
            )
        )
    return plots


def sweeps(page: Page, inputs: Mapping[str, Artifact]) -> Section:
    rows, plots = [], []
    colours, shapes = zip(*OUTCOMES.values(), strict=True)
    for name, artifact in inputs.items():
        if artifact.stage != "sweep":
            continue
        own, method = [], name.removeprefix("sweep ")
        for trial in pl.read_parquet((artifact.folder / "trials.parquet").read()).to_dicts():
            state = "chosen" if trial["trial"] == SweepSummary.of(artifact).chosen_trial else trial["state"]
            error = trial["error"] and without_paths(trial["error"])
            own.append({"method": method} | trial | {"state": state, "error": error})
        rows += own
        chart = (
            page.chart(columns_of(own))
            .mark_point(size=70, opacity=1)
            .encode(
                alt.X("trial:O", axis=alt.Axis(labelAngle=0)),
                alt.Y("score:Q", title=f"validation {task_of(artifact).metric_title}"),
                alt.Color("state:N", title=None).scale(domain=list(OUTCOMES), range=colours),
                alt.Shape("state:N", title=None).scale(domain=list(OUTCOMES), range=shapes),
            )
        )
        plots.append(
            Plot(chart.properties(title=method, height=180), ["trial", "state", "choice", "score", "epochs"])
        )
    return Section("Sweeps", ["Each trial's validation score."], plots, columns_of(rows))


def origin_of_probes(fit: ReportedFit) -> str:
    # The summary lists only the settings that took effect, and a cached fit has no generator.
    was_trained = fit.summary.best_step > 1  # a kernel head is fitted in one step
    return "learned" if "generator" in fit.summary.settings and was_trained else "fixed"


def stage_times(page: Page, artifacts: Iterable[Artifact]) -> list[Plot]:
    seconds: Counter[str] = Counter()
    for artifact in artifacts:
        seconds.update({artifact.stage: artifact.seconds})
    rows = [
        {"stage": name, "seconds": value, "time": format_duration(value)} for name, value in seconds.items()
    ]
    chart = page.chart(columns_of(rows)).mark_bar(color=charts.GREY)
    x = alt.X("seconds:Q", scale=alt.Scale(zero=True))
    return [Plot(chart.encode(x, alt.Y("stage:N", sort=None, title=None)), ["stage", "time"])]
