"""A comparison's files: its tables, and one self-contained page."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from hiddenprobe.comparison.neighbours import ALL_PAIRS_UP_TO
from hiddenprobe.comparison.outliers import ODD
from hiddenprobe.comparison.result import Comparison, findings_of
from hiddenprobe.comparison.tables import SCHEMAS
from hiddenprobe.networks.family import Bank
from stages.compare import plots, summary
from stages.rendering import pages
from stages.rendering.pages import Section

TITLE = "Comparison of checkpoints"
MAX_ROWS = 100


def files(comparison: Comparison, bank: Bank) -> dict[str, pa.Table | bytes]:
    with pages.plain_text_figures():
        page = pages.render(TITLE, _sections(comparison, bank))
    tables = {f"{name}.parquet": getattr(comparison, name) for name in SCHEMAS}
    return tables | {"report.html": page.encode()}


def _sections(comparison: Comparison, bank: Bank) -> list[Section]:
    findings, rows = findings_of(comparison), comparison.networks.to_pylist()
    sections = [Section("Summary", text="\n".join(summary.lines(comparison, bank)))]
    if findings.two:
        layers = [row for row in comparison.layers.to_pylist() if row["file"] == findings.two[0].name]
        probes = comparison.probes.slice(0, 8).to_pylist()
        named = [row | {"probe": summary.probe_name(bank, row["probe"])} for row in probes]
        moves = plots.layer_moves([row["layer"] for row in layers], [row["moved"] for row in layers])
        sections += [
            Section("Layers", ["A layer also moves when those before it do."], figure=moves),
            Section(
                "The probes on which they differ most",
                ["Probes count from 0."],
                _grid(named, ["probe", "output_change", "hidden_change"]),
                plots.probe_pictures(bank, [row["probe"] for row in probes]),
            ),
        ]
    sampled = f" It shows {ALL_PAIRS_UP_TO} of the networks." if len(rows) > ALL_PAIRS_UP_TO else ""
    oddest = sorted(rows, key=lambda row: -(row["outlier_score"] or 0))[:10]
    sections += [
        Section(
            "Similarity",
            [f"The mean of CKA, unit correlation and kinship, with alike networks side by side.{sampled}"],
            figure=plots.heat_map(findings),
        ),
        Section(
            "Map",
            [
                f"A t-SNE of up to {plots.MAX_POINTS:,} networks, on which kin lie together. Long distances "
                "mean nothing. Colours are families, grey has no kin, and a ring marks an outlier."
            ],
            figure=plots.zoo_map(findings),
        ),
        Section(
            "Outliers",
            [f"The highest scores, in robust standard deviations. One above {ODD:g} is worth a look."],
            _grid(oddest, ["file", "outlier_score", "outlier_layer", "nearest", "similarity"])
            if len(rows) > 2
            else [],
        ),
        Section(
            "Relations",
            [f"Up to {MAX_ROWS} networks are listed."],
            _grid(
                rows[:MAX_ROWS],
                ["file", "relation", "parent" if findings.has_candidates else "nearest", "evidence"],
            ),
        ),
        Section(
            "Families",
            [
                "The largest families, each as the tree of highest kinship, drawn from its most central "
                "network. The tree does not say which of two networks is older."
            ],
            figure=plots.family_trees(findings),
        ),
    ]
    moves = comparison.timeline.to_pylist()
    for run, _ in Counter(row["run"] for row in moves).most_common(3):
        sections.append(
            Section(f"Timeline of {run}", figure=plots.timeline([row for row in moves if row["run"] == run]))
        )
    return [section for section in sections if section.text or section.table or section.figure]


def _grid(rows: Sequence[dict[str, Any]], columns: list[str]) -> pages.TextTable:
    def cell(value: Any) -> str:
        return "none" if value is None else f"{value:.2f}" if isinstance(value, float) else value

    return [
        [name.replace("_", " ") for name in columns],
        *([cell(row[name]) for name in columns] for row in rows),
    ]
