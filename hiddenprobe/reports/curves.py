"""Learning curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import altair as alt

from hiddenprobe.reports import charts
from hiddenprobe.reports.pages import Page, Plot, columns_of

Curve = Sequence[Mapping[str, Any]]  # a row for each evaluation
MAX_POINTS = 200  # of one curve


def learning_curves(
    page: Page, curves: Mapping[str, Sequence[Curve]], metric: str, metric_title: str
) -> list[Plot]:
    """Draw each method's curve for each seed. There is nothing to draw of fits that took one step."""
    if all(len(curve) < 2 for by_seed in curves.values() for curve in by_seed):
        return []
    rows = [
        {
            "method": method,
            "_fit": fit,
            "epoch": row["epoch"],
            "loss": row["train_loss"],
            "score": row.get(f"val_{metric}"),
        }
        for method, by_seed in curves.items()
        for fit, curve in enumerate(by_seed)
        for row in curve[:: 1 + len(curve) // MAX_POINTS]
    ]
    chart = page.chart(columns_of(rows)).encode(x="epoch:Q", detail="_fit:N")
    loss = alt.Y(
        "loss:Q",
        title="training loss (each method's own)",
        scale=alt.Scale(type="log", nice=False, padding=8),
    )
    panels = [chart.transform_filter("datum.loss > 0").encode(loss)]
    panels += [chart.encode(alt.Y("score:Q", title=f"validation {metric_title}"))]
    series, details = charts.by_series(list(curves), "strokeDash"), ["method", "epoch", "loss", "score"]
    return [
        Plot(
            alt.layer(
                panel.mark_line(strokeWidth=1.3, tooltip=None).encode(**series),
                panel.mark_point(size=18).encode(color=series["color"]),
            ),
            details,
        )
        for panel in panels
    ]
