"""The report's figures of scores, costs and training."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from hiddenprobe.core.units import format_duration
from hiddenprobe.probes import fixed
from stages.fitting.fits import BANK_FILE
from stages.jobs.files import Artifact
from stages.jobs.summaries import SweepSummary
from stages.rendering import pages
from stages.rendering.pages import contact_sheet
from stages.report.config import ReportConfig
from stages.report.fits import ReportedFit, by_method, mean_and_error, task_of

MAX_PICTURES = 32

Methods = Mapping[str, Sequence[ReportedFit]]


def _shown(name: str) -> str:
    """Return a legend's label. Matplotlib hides one that begins with an underscore."""
    return f" {name}" if name.startswith("_") else name


def study(config: ReportConfig, fits: Sequence[ReportedFit]) -> Figure | None:
    if len(config.cases) < 2:
        return None
    figure, (axes,) = pages.panels(1, 1, 3.8)
    cases = [by_method(fits, case) for case in config.cases]
    for method in dict.fromkeys(fit.label for fit in fits):
        points = [
            (position, *mean_and_error(case[method], "test"))
            for position, case in enumerate(cases)
            if method in case
        ]
        positions, means, errors = np.array(points).T
        axes.errorbar(positions, means, np.nan_to_num(errors), marker="o", capsize=3, label=_shown(method))
    axes.set_xticks(range(len(cases)), [str(case.value) for case in config.cases])
    axes.set(xlabel=config.studied, ylabel=f"test {fits[0].task.metric_title}")
    figure.legend(loc="outside right center", frameon=False)
    return figure


def costs(methods: Methods) -> Figure | None:
    if len(methods) < 2:
        return None
    figure, panels = pages.panels(2, 2, 3.8 + 0.2 * (len(methods) // 5))
    for axes, field, label in zip(
        panels, ("train_seconds", "parameters"), ("training seconds", "parameters"), strict=True
    ):
        for index, (method, fits) in enumerate(methods.items()):
            mean, error = mean_and_error(fits, "test")
            style: dict[str, Any] = {"color": f"C{index}", "marker": "os^"[index // 10 % 3], "linestyle": ""}
            cost = np.mean([getattr(fit.summary, field) for fit in fits])
            axes.errorbar(
                cost, mean, np.nan_to_num(error), **style, label=_shown(method) if axes is panels[0] else None
            )
        axes.set(xscale="log", xlabel=label, ylabel=f"test {fits[0].task.metric_title}")
        _plain_ticks(axes.xaxis)
    figure.legend(loc="outside upper center", ncols=min(5, len(methods)), frameon=False)
    return figure


def _plain_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers, since the page does not render formulas."""
    axis.set_major_locator(LogLocator(subs=(1, 3)))
    axis.set_major_formatter(EngFormatter(sep="") if axis.get_view_interval()[0] > 100 else "{x:g}")
    axis.set_minor_formatter(NullFormatter())


def sweeps(inputs: Mapping[str, Artifact]) -> Figure | None:
    swept = {name: artifact for name, artifact in inputs.items() if artifact.stage == "sweep"}
    if not swept:
        return None
    figure, panels = pages.panels(len(swept), min(3, len(swept)), 2.8)
    for axes, (name, artifact) in zip(panels, swept.items(), strict=True):
        trials = pl.read_parquet((artifact.folder / "trials.parquet").read())
        summary = SweepSummary.of(artifact)
        for state, marker in {"finished": "o", "stopped": "x"}.items():
            rows = trials.filter(state=state)
            axes.scatter(rows["trial"], rows["score"].to_numpy(), marker=marker, s=22, color="0.45")
        axes.scatter([summary.chosen_trial], np.array([summary.score], float), s=60, color="C3")
        axes.set(xlabel="trial", ylabel=f"validation {task_of(artifact).metric_title}")
        axes.set_title(name.removeprefix("sweep "), fontsize=10)
        axes.locator_params("x", integer=True)
    return figure


def curves(methods: Methods) -> Figure | None:
    """There is nothing to draw if every method was fitted in one step."""
    every_fit = (fit for fits in methods.values() for fit in fits)
    if all(len((fit.artifact.folder / "curve.json").read_json()["curve"]) < 2 for fit in every_fit):
        return None
    figure, (loss_axes, score_axes) = pages.panels(2, 2, 3.6)
    for index, (method, fits) in enumerate(methods.items()):
        task = fits[0].task
        for fit in fits:
            curve = (fit.artifact.folder / "curve.json").read_json()["curve"]
            epochs = [row["epoch"] for row in curve]
            style: dict[str, Any] = {
                "color": f"C{index}",
                "linestyle": ("-", "--", ":")[index // 10 % 3],
                "marker": ".",
            }
            loss_axes.plot(
                epochs,
                [row["train_loss"] for row in curve],
                **style,
                label=_shown(method) if fit is fits[0] else None,
            )
            score_axes.plot(
                epochs, np.array([row.get(f"val_{task.metric}") for row in curve], float), **style
            )
    loss_axes.set(xlabel="epoch", ylabel="training loss (each method's own)", yscale="log")
    _plain_ticks(loss_axes.yaxis)
    score_axes.set(xlabel="epoch", ylabel=f"validation {task.metric_title}")
    figure.legend(loc="outside upper center", ncols=min(5, len(methods)), frameon=False)
    return figure


def probes(methods: Methods) -> Figure | None:
    """Draw a panel for each route of each method's first seed."""
    routes = [
        (f"{method}: {len(route)} {_origin(fits[0])} ({name})", route)
        for method, fits in methods.items()
        if BANK_FILE in fits[0].artifact.files
        for name, route in fixed.from_bytes((fits[0].artifact.folder / BANK_FILE).read()).items()
        if route.dtype.kind == "f"  # texts and token ids make no picture
    ]
    if not routes:
        return None
    is_planar = routes[0][1].shape[1:] == (2,)
    figure, panels = pages.panels(len(routes), *((3, 3.4) if is_planar else (2, 2.8)))
    for axes, (title, route) in zip(panels, routes, strict=True):
        axes.set_title(title, fontsize=10)
        if is_planar:
            axes.scatter(route[:, 0], route[:, 1], s=12)
            axes.set_aspect("equal")
        else:
            axes.imshow(contact_sheet(route[:MAX_PICTURES]), cmap="gray", interpolation="nearest")
            axes.set_axis_off()
    return figure


def _origin(fit: ReportedFit) -> str:
    # The summary lists only the settings that took effect, and a cached fit has no generator.
    was_trained = fit.summary.best_step > 1  # a kernel head is fitted in one step
    return "learned" if "generator" in fit.summary.settings and was_trained else "fixed"


def stage_times(artifacts: Iterable[Artifact]) -> Figure:
    seconds: Counter[str] = Counter()
    for artifact in artifacts:
        seconds.update({artifact.stage: artifact.seconds})
    figure, (axes,) = pages.panels(1, 1, 0.8 + 0.32 * len(seconds))
    bars = axes.barh(list(seconds), list(seconds.values()), color="0.45")
    axes.bar_label(bars, [format_duration(value) for value in seconds.values()], padding=4)
    axes.invert_yaxis()
    axes.margins(x=0.08)
    axes.set_xlabel("seconds")
    return figure
