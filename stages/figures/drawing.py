"""Draw one of the recovery figures."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import altair as alt
import numpy as np
import vl_convert

from hiddenprobe.reports import charts
from stages.figures.specs import RECOVERED, FigureSpec, TrialKey

LABELS = {"hidden": "hidden responses", "outputs": "outputs alone"}
FLOOR = 1e-30  # so that an error of exactly 0 shows on a logarithmic axis


def draw(name: str, spec: FigureSpec, seeds: int, results: Mapping[TrialKey, Any]) -> bytes:
    rows = [
        {
            "method": LABELS[sees],
            "probes": count,
            "error": max(FLOOR, results[TrialKey(name, sees, count, seed)]["error"]),
        }
        for sees, count, seed in product(LABELS, spec.counts, range(seeds))
    ]
    scale = alt.Scale(type="log" if spec.drawn_at else "linear", nice=False, padding=10)
    x = alt.X("probes:Q", scale=scale, axis=alt.Axis(values=list(spec.counts), tickCount=len(spec.counts)))
    y = {
        "title": "relative squared error, off the probes",
        "scale": alt.Scale(type="log"),
        "axis": alt.Axis(format=".0e"),
    }
    errors = alt.Chart({"values": rows}).encode(x, **charts.by_series(list(LABELS.values())))
    exact = alt.Chart({"values": [{"error": RECOVERED}]}).mark_rule(color=charts.GREY, strokeDash=[2, 3])
    layers = [
        exact.encode(alt.Y("error:Q", **y)),
        errors.mark_point(opacity=0.4).encode(alt.Y("error:Q", **y)),
        errors.mark_line().encode(alt.Y("median(error):Q", **y)),
    ]
    panels = [alt.layer(*layers).properties(title=f"{spec.title}: each seed, and their median")]
    if spec.drawn_at:
        panels.append(_functions({sees: results[TrialKey(name, sees, spec.drawn_at, 0)] for sees in LABELS}))
    return vl_convert.vegalite_to_png(charts.for_print(panels), scale=1.5, allowed_base_urls=[])


def _functions(trials: Mapping[str, Any]) -> Any:
    (points, truth, _), probes = trials["hidden"]["curves"], trials["hidden"]["probes"]
    # Scaled to the probed range, or a sawtooth's teeth would vanish beside its tail.
    probed = np.array(truth)[np.abs(points) <= 1]
    margin = 0.6 * float(np.ptp(probed))
    y = alt.Y(
        "output:Q", scale=alt.Scale(domain=[float(probed.min()) - margin, float(probed.max()) + margin])
    )

    def chart(inputs: Any, outputs: Any) -> alt.Chart:
        rows = [{"input": float(x), "output": float(value)} for x, value in zip(inputs, outputs, strict=True)]
        return alt.Chart({"values": [row for row in rows if np.isfinite(row["output"])]}).encode(
            alt.X("input:Q"), y
        )

    layers = [chart(points, truth).mark_line(color=charts.PALE, strokeWidth=6, clip=True)]
    for sees, colour in zip(LABELS, charts.COLOURS, strict=False):
        layers.append(
            chart(points, trials[sees]["curves"][2]).mark_line(color=colour, strokeWidth=1.3, clip=True)
        )
    layers.append(chart(probes, np.interp(probes, points, truth)).mark_point(color="black", size=14))
    return alt.layer(*layers).properties(title=f"The network in grey, and what {len(probes)} probes recover")
