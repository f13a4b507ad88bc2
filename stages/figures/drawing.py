"""Draw one of the recovery figures."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from stages.figures.specs import RECOVERED, FigureSpec, TrialKey

STYLES = {"hidden": ("C0", "hidden responses"), "outputs": ("C1", "outputs alone")}
FLOOR = 1e-30  # so that an error of exactly 0 shows on a logarithmic axis


def draw(name: str, spec: FigureSpec, seeds: int, results: Mapping[TrialKey, Any]) -> bytes:
    figure = Figure(figsize=(10 if spec.drawn_at else 6.5, 3.6), layout="constrained")
    axes = figure.add_subplot(1, 2 if spec.drawn_at else 1, 1)
    for sees, (colour, label) in STYLES.items():
        errors = [
            [results[TrialKey(name, sees, count, seed)]["error"] for seed in range(seeds)]
            for count in spec.counts
        ]
        axes.plot(spec.counts, np.maximum(errors, FLOOR), ".", color=colour, alpha=0.4)
        axes.plot(
            spec.counts, np.median(np.maximum(errors, FLOOR), 1), color=colour, label=f"{label} (median)"
        )
    axes.axhline(RECOVERED, color="0.6", linewidth=0.8, linestyle=":")
    axes.set(yscale="log", xlabel="probes", ylabel="relative squared error, off the probes", title=spec.title)
    if spec.drawn_at:
        axes.set_xscale("log")
        axes.minorticks_off()
        _draw_functions(
            figure.add_subplot(1, 2, 2),
            {sees: results[TrialKey(name, sees, spec.drawn_at, 0)] for sees in STYLES},
        )
    axes.set_xticks(spec.counts, map(str, spec.counts))
    figure.legend(*axes.get_legend_handles_labels(), frameon=False, ncols=2, loc="outside lower left")
    figure.savefig(image := io.BytesIO(), format="png", dpi=100)
    return image.getvalue()


def _draw_functions(axes: Any, trials: Mapping[str, Any]) -> None:
    (points, truth, _), probes = trials["hidden"]["curves"], trials["hidden"]["probes"]
    axes.plot(points, truth, color="0.8", linewidth=5, label="the network")
    for sees, (colour, label) in STYLES.items():
        axes.plot(points, trials[sees]["curves"][2], color=colour, linewidth=1.2, label=f"from {label}")
    axes.plot(probes, np.interp(probes, points, truth), "k.", markersize=4, label="probes")
    # Scaled to the probed range, or a sawtooth's teeth would vanish beside its tail.
    probed = np.array(truth)[np.abs(points) <= 1]
    low, high = probed.min(), probed.max()
    axes.set(
        xlabel="input",
        ylim=(low - 0.6 * (high - low), high + 0.8 * (high - low)),
        title=f"{len(probes)} probes",
    )
    axes.legend(frameon=False, ncols=2, loc="upper center", fontsize=9)
