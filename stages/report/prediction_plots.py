"""The report's figures of single predictions, and of what they rest on."""

import textwrap
from collections.abc import Mapping
from itertools import islice

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hiddenprobe.tasks.task import Target
from stages.jobs.files import Artifact
from stages.rendering import pages
from stages.report.plots import Methods

MAX_POINTS, MAX_TARGETS, MAX_NAMED_CLASSES, MAX_LAYERS = 4000, 4, 20, 24


def predictions(methods: Methods, units: Mapping[str, str | None]) -> Figure | None:
    """Draw a panel for each method and target: a confusion matrix for classes, or else a scatter plot."""
    cases = [
        (index, method, target)
        for index, (method, fits) in enumerate(methods.items())
        for target in islice(fits[0].test_targets(), MAX_TARGETS)
    ]
    if not cases:
        return None
    targets, classes = len(cases) // len(methods), len(cases[0][2].task.classes or ())
    columns = 2 if classes > 5 else 3 if targets == 3 else 4
    columns = min(columns, max(2, len(cases)))
    figure, panels = pages.panels(len(cases), columns, 11.5 / columns)
    for axes, (index, method, target) in zip(panels, cases, strict=True):
        name = target.name or next(iter(units))
        axes.set_title(textwrap.fill(method, 100 // columns), fontsize=10)
        quantity = name + (f", in {units[name]}" if units.get(name) and not classes else "")
        axes.set(xlabel=textwrap.fill(f"true: {quantity}", 110 // columns), ylabel="predicted")
        if target.task.categorical:
            _confusion_matrix(axes, target)
        else:
            rows = np.random.default_rng(0).permutation(len(target.rows))[:MAX_POINTS]
            labels, predicted = target.labels[rows], target.predictions[rows]
            size = 7 if len(rows) > 100 else 16
            axes.scatter(labels, predicted, s=size, alpha=0.55, color=f"C{index}", linewidths=0)
            axes.axline((target.labels[0],) * 2, slope=1, color="0.4", linewidth=0.8)
            axes.set_box_aspect(1)
    return figure


def _confusion_matrix(axes: Axes, target: Target) -> None:
    names = pages.short_names(target.task.classes or (), 16)
    counts = np.zeros([len(names)] * 2, int)
    np.add.at(counts, (target.predictions.argmax(1), target.labels.astype(int)), 1)
    axes.imshow(counts, cmap="Blues", vmin=0)
    if len(names) > MAX_NAMED_CLASSES:
        axes.locator_params(integer=True)
        return
    is_crowded = len(names) * max(map(len, names)) > 24
    axes.set_xticks(range(len(names)), names, rotation=90 * is_crowded, fontsize=8)
    axes.set_yticks(range(len(names)), names, fontsize=8)
    for row, column in np.argwhere(counts).tolist():
        colour = "white" if counts[row, column] > counts.max() / 2 else "black"
        axes.text(column, row, str(counts[row, column]), color=colour, ha="center", va="center", fontsize=8)


def effects(explanations: Mapping[str, Artifact]) -> Figure | None:
    """Draw a row for each method and target, with its layers on the left and its probes on the right."""
    cases = []
    for method, artifact in explanations.items():
        table = pl.read_parquet((artifact.folder / "effects.parquet").read())
        for (target,), rows in islice(table.group_by("target", maintain_order=True), MAX_TARGETS):
            rank = pl.col("mean_effect").rank("ordinal", descending=True)
            layers = rows.filter(kind="layer").filter(rank <= MAX_LAYERS)
            cases.append((f"{method}: {target}" if target else method, layers, rows.filter(kind="probe")))
    if not cases:
        return None
    height = max(2.2, 1 + 0.2 * max(len(layers) for _, layers, _ in cases))
    figure, panels = pages.panels(2 * len(cases), 2, height)
    for (title, layers, probes), layer_axes, probe_axes in zip(cases, panels[::2], panels[1::2], strict=True):
        names = pages.short_names(layers["name"].to_list())
        bars = layer_axes.barh(range(len(layers)), layers["mean_effect"], color="0.45", tick_label=names)
        changes = ["" if drop is None else f"{0 - drop:+.2f}" for drop in layers["score_drop"]]
        layer_axes.bar_label(bars, changes, padding=3)
        layer_axes.invert_yaxis()
        layer_axes.margins(x=0.2)
        layer_axes.set(title=title, xlabel="mean effect of a layer")
        probe_axes.stairs(probes["mean_effect"], np.arange(len(probes) + 1) - 0.5, fill=True, color="0.45")
        probe_axes.set(xlabel="probe", ylabel="mean effect")
        probe_axes.locator_params("x", integer=True)
    return figure
