"""The style of every plot, and what ties its marks to the page's selection."""

import json
from collections.abc import Sequence
from typing import Any

# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#B8A800"]
BLUE, RED, GREY, PALE = COLOURS[0], COLOURS[1], "#6b7280", "#c4c9d1"
SHAPES = ["circle", "square", "triangle-up", "diamond", "cross"]
DASHES = [[1, 0], [6, 3], [2, 2], [8, 2, 2, 2], [1, 4]]
CONFIG = {
    "font": "Helvetica, Arial, sans-serif",
    "aria": False,  # its descriptions would put users' text into expressions
    "view": {"stroke": None, "continuousHeight": 260},
    "range": {"category": COLOURS, "ramp": {"scheme": "viridis"}, "heatmap": {"scheme": "viridis"}},
    "mark": {"color": BLUE, "tooltip": {"expr": "datum"}},
    "point": {"filled": True},
    "scale": {"zero": False},
    "axis": {"gridColor": "#eef0f3", "labelFontSize": 11, "titleFontSize": 12, "titleFontWeight": "normal"},
    "axisX": {"labelOverlap": True, "labelFlush": False},
    "axisY": {"labelLimit": 210},
    "axisQuantitative": {"tickCount": 6},
    "legend": {"orient": "bottom", "labelFontSize": 11, "labelLimit": 150, "titleLimit": 280},
    "title": {"fontSize": 13, "anchor": "start", "limit": 320},
}
OPACITY = {"expr": "!selected || selected[datum._id] ? 0.85 : 0.08"}  # of a mark that is a network


def value_of(column: str) -> str:
    """Return an expression for a user's column. In a field's name, dots and quotes would be syntax."""
    return f"datum[{literal(column)}]"


def literal(value: Any) -> str:
    return json.dumps(value)


def point_size(count: int) -> int:
    return 90 if count <= 30 else 45 if count <= 1000 else 10


def by_series(names: Sequence[str], second: str = "shape") -> dict[str, Any]:
    """Return the encodings of a column `method`. Beyond eight, a shape or a dash tells them apart as well."""
    import altair as alt

    legend = alt.Legend(title=None, columns=2, symbolLimit=100, symbolOpacity=1)
    styles = {"color": [COLOURS[index % len(COLOURS)] for index in range(len(names))]}
    if len(names) > len(COLOURS):
        options: list[Any] = SHAPES if second == "shape" else DASHES
        styles[second] = [options[index // len(COLOURS) % len(options)] for index in range(len(names))]
    return {
        channel: {
            "field": "method",
            "type": "nominal",
            "legend": legend,
            "scale": {"domain": names, "range": values},
        }
        for channel, values in styles.items()
    }


def parameters(focus: dict[str, Any] | None = None) -> list[dict[str, Any]]:
    """`selected` marks the `_id`s of the selection, if any. `focus` is the network last clicked."""
    return [{"name": "selected", "value": None}, {"name": "focus", "value": focus}]


def for_page(chart: Any, is_selectable: bool) -> dict[str, Any]:
    spec = _spec(chart)
    if is_selectable:
        spec.get("layer", [spec])[-1]["params"] = [
            {"name": "brush", "select": {"type": "interval", "zoom": False}}
        ]
    sizing = {"width": "container", "autosize": {"type": "fit-x", "contains": "padding", "resize": True}}
    return sizing | spec | {"config": CONFIG, "params": parameters() + spec.get("params", [])}


def for_print(charts: Sequence[Any]) -> dict[str, Any]:
    specs: list[dict[str, Any]] = [
        {"width": 480 if len(charts) == 1 else 280} | _spec(chart) for chart in charts
    ]
    # Vega-Lite looks for named tables only at the top.
    datasets = {name: rows for spec in specs for name, rows in spec.pop("datasets", {}).items()}
    apart = dict.fromkeys(("color", "shape", "strokeDash"), "independent")
    return {
        "concat": specs,
        "datasets": datasets,
        "columns": 3,
        "resolve": {"scale": apart},
        "config": CONFIG,
        "background": "white",
    }


def _spec(chart: Any) -> dict[str, Any]:
    return {
        key: value for key, value in chart.to_dict(validate=False).items() if key not in ("$schema", "config")
    }
