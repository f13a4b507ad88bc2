"""The figures of a comparison's report."""

from collections import defaultdict
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from sklearn.manifold import TSNE

from hiddenprobe.comparison.neighbours import ALL_PAIRS_UP_TO, similarity_matrix, sketches_of
from hiddenprobe.comparison.outliers import ODD
from hiddenprobe.comparison.tables import METRIC, Findings
from hiddenprobe.networks.family import Bank
from stages.rendering.pages import WIDTH, contact_sheet, panels, short_names

MAX_POINTS, MAX_TREE_ROWS, MAX_FAMILY_ROWS = 500, 60, 20


def _sample(findings: Findings, count: int) -> np.ndarray:
    """Return at most `count` networks: the oddest, a part of the largest families, and others at random."""
    scores, family = np.nan_to_num(findings.outliers.scores), findings.lineage.families.family
    odd = np.argsort(-scores)[: min(count // 8, int((scores > ODD).sum()))]
    in_families = [row for number in range(count // 8) for row in np.flatnonzero(family == number)[:4]]
    shuffled = np.random.default_rng(0).permutation(len(scores))
    return np.sort(list(dict.fromkeys([*odd, *in_families, *shuffled]))[:count])


def heat_map(findings: Findings) -> Figure:
    networks = [findings.networks[row] for row in _sample(findings, ALL_PAIRS_UP_TO)]
    networks += findings.members[findings.count :][: ALL_PAIRS_UP_TO - len(networks)]
    matrix = similarity_matrix(networks, findings.strangers)
    order = hierarchy.leaves_list(hierarchy.linkage(squareform(1 - matrix, checks=False), "average"))
    names = np.array(short_names([network.name for network in networks]))[order]
    figure = Figure(figsize=(WIDTH, min(WIDTH - 1, 3 + 0.25 * len(names))), layout="constrained")
    axes = figure.add_subplot()
    figure.colorbar(axes.imshow(matrix[order][:, order], vmin=0, vmax=1), label="similarity", shrink=0.6)
    size = 9 if len(names) <= 32 else 7
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=size)
    axes.set_yticks(range(len(names)), names, fontsize=size)
    return figure


def zoo_map(findings: Findings) -> Figure | None:
    rows = _sample(findings, MAX_POINTS)
    if len(rows) < 4:
        return None
    sketches = torch.cat(sketches_of([findings.networks[row] for row in rows]), 1).numpy()
    points = TSNE(
        perplexity=min(20, (len(rows) - 1) / 3), init="random", max_iter=500, random_state=0
    ).fit_transform(sketches)
    family, is_odd = findings.lineage.families.family[rows], findings.outliers.scores[rows] > ODD
    figure = Figure(figsize=(WIDTH, 5.5), layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[])
    colours = ["0.75" if number < 0 else f"C{number % 10}" for number in family]
    axes.scatter(points[:, 0], points[:, 1], c=colours, s=36 if len(rows) < 200 else 12)
    axes.scatter(points[is_odd, 0], points[is_odd, 1], s=130, facecolors="none", edgecolors="black")
    names = short_names([findings.networks[row].name for row in rows])
    for number, index in enumerate(np.argsort(-findings.outliers.scores[rows])[: min(8, is_odd.sum())]):
        axes.annotate(
            names[index], points[index], (9, 6 if number % 2 else -12), textcoords="offset points", fontsize=8
        )
    axes.margins(0.12)
    return figure


def family_trees(findings: Findings) -> Figure | None:
    """Draw the largest families as indented trees, with the kinship along each edge."""
    family, joined_by = findings.lineage.families
    joined_to, closeness = findings.others(joined_by), findings.lineage.pairs.closeness
    below = defaultdict(list)
    for network in np.flatnonzero(joined_to >= 0).tolist():
        below[joined_to[network]].append(network)
    depths: dict[int, int] = {}  # in the order of the rows
    for middle in sorted(np.flatnonzero((family >= 0) & (joined_to < 0)).tolist(), key=family.__getitem__):
        waiting, limit = [middle], min(MAX_TREE_ROWS, len(depths) + MAX_FAMILY_ROWS)
        while waiting and len(depths) < limit:
            network = waiting.pop()
            depths[network] = depths.get(joined_to[network], -1) + 1
            waiting += below[network][::-1]
    if not depths:
        return None
    figure = Figure(figsize=(WIDTH, 0.4 + 0.22 * len(depths)), layout="constrained")
    axes, rows = figure.add_subplot(), {network: row for row, network in enumerate(depths)}
    names = short_names([findings.networks[network].name for network in depths])
    for (network, depth), name in zip(depths.items(), names, strict=True):
        colour, row, above = f"C{family[network] % 10}", rows[network], joined_to[network]
        axes.plot(depth, row, "o", color=colour)
        if above >= 0:
            axes.plot([depth - 1, depth - 1, depth], [rows[above], row, row], color=colour, linewidth=1)
            name += f"   {closeness[joined_by[network]]:.2f}"
        axes.text(depth + 0.25, row, name, va="center", fontsize=9)
    axes.set(xlim=(-0.5, 1.6 * max(depths.values()) + 14), ylim=(len(depths) - 0.3, -0.7))
    axes.set_axis_off()
    return figure


def layer_moves(names: list[str], moved: list[float]) -> Figure:
    figure = Figure(figsize=(WIDTH, min(30, 0.9 + 0.24 * len(names))), layout="constrained")
    axes = figure.add_subplot(xlabel="distance between matched units")
    axes.barh(range(len(names)), moved, color="0.45", tick_label=short_names(names))
    axes.invert_yaxis()
    return figure


def probe_pictures(bank: Bank, probes: list[int]) -> Figure | None:
    if list(bank) != ["input"] or bank["input"].ndim != 4:
        return None
    figure = Figure(figsize=(WIDTH, 1.5), layout="constrained")
    axes = figure.add_subplot()
    axes.imshow(contact_sheet(bank["input"][probes]), cmap="gray", interpolation="nearest")
    axes.set_axis_off()
    return figure


def timeline(rows: list[dict[str, Any]]) -> Figure:
    """Draw one run's moves above its metrics."""
    metrics = [name for name in rows[0] if name.startswith(METRIC) and any(row[name] for row in rows)][:2]
    figure, axes = panels(2 + len(metrics), 2, 2.6)
    for panel, column in zip(axes, ["from_last", "from_first", *metrics], strict=True):
        for layer in dict.fromkeys(row["layer"] for row in (rows[:1] if column in metrics else rows)):
            own = [row for row in rows if row["layer"] == layer and row[column] is not None]
            panel.plot([row["step"] for row in own], [row[column] for row in own], ".-")
        for step in {row["step"] for row in rows if row["jumped"]}:
            panel.axvline(step, color="black", linestyle=":")
        panel.set(xlabel="step", ylabel=column.removeprefix(METRIC))
    return figure
