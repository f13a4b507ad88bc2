"""A ranking for people: its leaders and findings for a terminal, its tables, and one self-contained page."""

from typing import Any

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from hiddenprobe.core.errors import listed
from hiddenprobe.ranking.result import RANKING, Ranking
from stages.rendering import pages
from stages.rendering.csv_files import to_csv
from stages.rendering.pages import Section

TITLE = "Ranking of checkpoints"
SHOWN, DRAWN, LISTED, SUGGESTED = 10, 30, 200, 5


def files(ranking: Ranking) -> dict[str, pa.Table | bytes]:
    with pages.plain_text_figures():
        sections = [
            Section("Summary", [*ranking.warnings, *findings(ranking)]),
            Section(
                "Estimates",
                [
                    "Bars are 90% intervals, and the networks in blue cannot be told from the best. All "
                    "share the luck of the inputs, so two may be told apart though their bars overlap."
                ],
                figure=_intervals(ranking),
            ),
            Section(
                "Signals",
                [f"Up to {LISTED} networks are listed. ranking.csv has them all."],
                leaders(ranking, LISTED, with_signals=True),
            ),
        ]
        page = pages.render(TITLE, sections)
    return {
        "ranking.parquet": ranking.table,
        "ranking.csv": csv_of(ranking.table),
        "report.html": page.encode(),
    }


def csv_of(table: pa.Table) -> bytes:
    return to_csv([table.column_names, *(row.values() for row in table.sort_by("rank").to_pylist())], 9)


def leaders(ranking: Ranking, count: int, with_signals: bool = False) -> pages.TextTable:
    def cell(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else ""
        return "" if value is None else f"{value:#.3g}" if isinstance(value, float) else str(value)

    table = ranking.table
    columns = ["rank", "file", "estimate", "low", "high", "may_be_best"]
    columns += ["score"] if table["score"].null_count < len(table) else []
    columns += table.column_names[len(RANKING) :] if with_signals else []
    rows = table.take(ranking.order[:count]).to_pylist()
    return [
        [name.replace("_", " ") for name in columns],
        *([cell(row[name]) for name in columns] for row in rows),
    ]


def findings(ranking: Ranking) -> list[str]:
    rows = ranking.table.take(ranking.order).to_pylist()
    rivals, names = [row["file"] for row in rows[1:] if row["may_be_best"]], ranking.table["file"].to_pylist()
    verdict = (
        f"{len(rivals):,} cannot be told from it: {listed(rivals, 3)}"
        if rivals
        else "All others can be told from it"
    )
    lines = [f"The first of {len(rows):,} is {rows[0]['file']}. {verdict}.", *ranking.notes]
    if rivals and len(suggested := ranking.suggest(SUGGESTED)):
        lines.append(f"Most worth a full evaluation: {listed([names[row] for row in suggested], SUGGESTED)}.")
    return lines


def _intervals(ranking: Ranking) -> Figure:
    rows = [
        row for row in ranking.table.take(ranking.order[:DRAWN]).to_pylist() if row["estimate"] is not None
    ]
    figure, (axes,) = pages.panels(1, 1, 1 + 0.22 * len(rows))
    for place, row in enumerate(rows):
        colour = "tab:blue" if row["may_be_best"] else "tab:gray"
        if np.isfinite([row["low"], row["high"]]).all():
            axes.hlines(place, row["low"], row["high"], colour, alpha=0.6)
        axes.plot(row["estimate"], place, "o" if row["score"] is None else "D", color=colour, markersize=5)
    axes.set_yticks(range(len(rows)), _labels(rows), fontsize=8)
    axes.set(xlabel="estimate (a diamond is a known score)", ylim=(len(rows) - 0.4, -0.6))
    return figure


def _labels(rows: list[dict[str, Any]]) -> list[str]:
    """Cut long names in the middle, since a run is named at their start and a step at their end."""
    names = pages.short_names([row["file"] for row in rows], 2**16)
    cut = [name if len(name) <= 60 else f"{name[:29]}…{name[-30:]}" for name in names]
    return [f"{name}  {row['rank']}" for name, row in zip(cut, rows, strict=True)]
