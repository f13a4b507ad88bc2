"""The report's plots of single predictions, and of what they rest on."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from hiddenprobe.reports import charts
from hiddenprobe.reports.pages import Page, Plot, Table, short_names
from stages.jobs.files import Artifact
from stages.report.fits import Methods
from stages.report.scored import MAX_TARGETS, WORST, error_sizes, targets_of, true_and_predicted

MAX_POINTS, MAX_NAMED_CLASSES, MAX_LAYERS = 20_000, 20, 24
LIMITS = f"Up to {MAX_TARGETS} targets and {MAX_POINTS:,} marks are drawn, and always the worst errors."


def predictions(page: Page, methods: Methods, units: Mapping[str, str | None]) -> list[Plot]:
    """Draw a panel for each method and target, in which each network is a dot."""
    cases = [
        (method, *case)
        for method, fits in methods.items()
        for case in islice(targets_of(page, fits[0]), MAX_TARGETS)
    ]
    plots = []
    for method, target, ids in cases:
        true, predicted = true_and_predicted(target)
        worst = np.argsort(-error_sizes(target), kind="stable")[:WORST]
        rows = np.union1d(worst, np.random.default_rng(0).permutation(len(ids))[: MAX_POINTS // len(cases)])
        columns = {"_id": ids, "true": true, "predicted": predicted}
        dots: Table = {name: [cells[row] for row in rows] for name, cells in columns.items()}
        name = target.name or next(iter(units))
        if target.task.categorical:
            classes = target.task.label_values(np.arange(target.predictions.shape[1])).tolist()
            chart = _confusion_matrix(page, dots, classes, Counter(zip(true, predicted, strict=True)), name)
        else:
            chart = _scatter(page, dots, name + (f", in {units[name]}" if units.get(name) else ""))
        plots.append(
            Plot(chart.properties(title=method, height=280), ["true", "predicted"], is_selectable=True)
        )
    return plots


def _scatter(page: Page, dots: Table, quantity: str) -> Any:
    ends = [min(dots["true"]), max(dots["true"])]
    x, y = alt.X("true:Q", title=f"true: {quantity}"), alt.Y("predicted:Q")
    diagonal = page.chart({"true": ends, "predicted": ends}).mark_line(color=charts.PALE, tooltip=None)
    points = page.chart(dots).mark_point(size=charts.point_size(4 * len(dots["_id"])), opacity=charts.OPACITY)
    return alt.layer(diagonal.encode(x, y), points.encode(x, y))


def _confusion_matrix(page: Page, dots: Table, classes: list[Any], counts: Counter[Any], name: str) -> Any:
    """Scatter each cell's networks within it, beside their number."""
    are_named = len(classes) <= MAX_NAMED_CLASSES
    is_crowded = len(classes) * max(len(str(each)) for each in classes) > 24
    scale, axis = (
        alt.Scale(domain=classes, type="band", padding=0),
        {"labelLimit": 120, "grid": are_named, "tickBand": "extent"},
    )
    x = alt.X(
        "true:N", title=f"true: {name}", scale=scale, axis=alt.Axis(labelAngle=-90 * is_crowded, **axis)
    )
    y = alt.Y("predicted:N", scale=scale, axis=alt.Axis(labelOverlap=True, **axis))
    within = alt.Scale(domain=[-0.6, 1.15])
    points = (
        page.chart(dots)
        .transform_calculate(
            _across="datum._id * 0.7549 % 1",
            _down="datum._id * 0.5698 % 1",
            _is_right="datum.true === datum.predicted",
        )
        .mark_point(size=charts.point_size(8 * len(dots["_id"])), opacity=charts.OPACITY)
        .encode(x, y, alt.XOffset("_across:Q", scale=within), alt.YOffset("_down:Q", scale=within))
        .encode(
            color=alt.when("datum._is_right")
            .then(alt.value(charts.COLOURS[5]))
            .otherwise(alt.value(charts.RED))
        )
    )
    if not are_named:
        return points
    cells = {
        "true": [cell[0] for cell in counts],
        "predicted": [cell[1] for cell in counts],
        "networks": list(counts.values()),
    }
    corner = {"align": "left", "baseline": "top", "dx": 2, "dy": 2}
    numbers = page.chart(cells).mark_text(color="black", tooltip=None, **corner)
    return alt.layer(numbers.encode(x.bandPosition(0), y.bandPosition(0), text="networks:Q"), points)


def effects(page: Page, explanations: Mapping[str, Artifact]) -> list[Plot]:
    """Draw the layers and then the probes, for each method and target."""
    plots = []
    for method, artifact in explanations.items():
        table = pl.read_parquet((artifact.folder / "effects.parquet").read())
        for (target,), rows in islice(table.group_by("target", maintain_order=True), MAX_TARGETS):
            title, rank = (
                f"{method}: {target}" if target else method,
                pl.col("mean_effect").rank("ordinal", descending=True),
            )
            layers = rows.filter(kind="layer").filter(rank <= MAX_LAYERS)
            by_layer: Table = {"layer": layers["name"].to_list(), "effect": layers["mean_effect"].to_list()}
            by_layer["_label"] = short_names(by_layer["layer"])
            by_layer["score"] = ["" if drop is None else f"{0 - drop:+.2f}" for drop in layers["score_drop"]]
            x = alt.X("effect:Q", title="mean effect of a layer", scale=alt.Scale(zero=True))
            bars = page.chart(by_layer).encode(x, alt.Y("_label:N", sort=None, title=None))
            labels = bars.mark_text(align="left", dx=3, color="black").encode(text="score:N")
            plots.append(
                Plot(
                    alt.layer(bars.mark_bar(color=charts.GREY), labels).properties(title=title),
                    ["layer", "effect", "score"],
                )
            )
            of_probes = rows.filter(kind="probe")["mean_effect"].to_list()
            by_probe = page.chart({"probe": list(range(len(of_probes))), "effect": of_probes})
            y = alt.Y("effect:Q", title="mean effect", scale=alt.Scale(zero=True))
            chart = by_probe.mark_rule(color=charts.GREY, strokeWidth=2).encode(
                alt.X("probe:Q", scale=alt.Scale(nice=False, padding=4)), y
            )
            plots.append(Plot(chart.properties(title=title, height=160), ["probe", "effect"]))
    return plots
