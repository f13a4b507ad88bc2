"""A ranking for people: its leaders and findings for a terminal, its tables, and its page."""

import math
from typing import Any

import pyarrow as pa

from hiddenprobe.core.errors import listed
from hiddenprobe.io.runs.logs import NOTHING, run_names
from hiddenprobe.networks.hparams import PREFIX
from hiddenprobe.ranking.ranked import RankedNetworks
from hiddenprobe.reports import charts, pages
from hiddenprobe.reports import networks as shared
from hiddenprobe.reports.audit import Audit
from hiddenprobe.reports.csv_files import to_csv
from hiddenprobe.reports.pages import Page, Plot, Section, Table, columns_of

TITLE = "Ranking of checkpoints"
SHOWN, NAMED, SUGGESTED = 10, 15, 5
STANDINGS = {"may be the best": charts.BLUE, "below the best": charts.GREY}


def files(ranking: RankedNetworks, record: Audit) -> dict[str, pa.Table | bytes]:
    page = pages.render(page_of(ranking), record).encode()
    return {"ranking.parquet": ranking.table, "ranking.csv": csv_of(ranking.table), "report.html": page}


def csv_of(table: pa.Table) -> bytes:
    return to_csv([table.column_names, *(row.values() for row in table.sort_by("rank").to_pylist())], 9)


def leaders(ranking: RankedNetworks, count: int) -> pages.TextTable:
    def cell(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else ""
        return "" if value is None else f"{value:#.3g}" if isinstance(value, float) else str(value)

    table = ranking.table
    columns = ["rank", "file", "estimate", "low", "high", "may_be_best"]
    columns += ["score"] if table["score"].null_count < len(table) else []
    rows = table.take(ranking.order[:count]).to_pylist()
    return [
        [name.replace("_", " ") for name in columns],
        *([cell(row[name]) for name in columns] for row in rows),
    ]


def findings(ranking: RankedNetworks) -> list[str]:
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


def page_of(ranking: RankedNetworks) -> Page:
    evidence, order = ranking.evidence, ranking.order.tolist()
    logs = [evidence.networks[row].logged or NOTHING for row in order]
    runs, rows = run_names(logs), []
    for row, logged in zip(ranking.table.take(order).to_pylist(), logs, strict=True):
        first = {"rank": row["rank"], "file": row["file"], "run": runs.get(logged.run), "step": logged.step}
        rows.append(first | {name.replace("_", " "): cell for name, cell in row.items()})
    logged_columns = shared.logged_columns([each.metrics for each in logs], [each.hparams for each in logs])
    hover = ["file", "run", "step", "rank", "estimate", "low", "high", "score"]
    page = Page(TITLE, _verdict(ranking, rows[0]), columns_of(rows) | logged_columns, hover)

    def listing(places: list[int]) -> Table:
        columns = [name for name in ("rank", *hover, "_id") if name in page.networks]
        return {name: [page.networks[name][place] for place in places] for name in columns}

    tied = [place for place, row in enumerate(rows) if row["may be best"]]
    suggested = [order.index(row) for row in ranking.suggest(SHOWN).tolist()] if len(tied) > 1 else []
    intervals = (
        "Bars are 90% intervals, and a diamond is a known score. All networks share the luck of the inputs, "
        "so two may be told apart though their bars overlap."
    )
    against = [name for name in page.networks if name.startswith(PREFIX) or name == "step"]
    against.sort(key=lambda name: name == "step")
    page.add(
        Section("Estimates", [intervals], _intervals(page)),
        Section("Tied with the best", ["These cannot be told from the first."], table=listing(tied)),
        Section(
            "Evaluate next",
            ["The likeliest to turn out best, of those without a score."],
            table=listing(suggested),
        ),
        Section("Against hyperparameters", plots=[_against(page, name) for name in against], menu="Against"),
        Section("Networks", ranking.notes, table=page.networks),
        shared.probes_section(page, {"probes": evidence.bank}, evidence.has_real_inputs),
        shared.response_section(page, evidence.bank, [evidence.networks[row].output for row in order]),
    )
    return page


def _verdict(ranking: RankedNetworks, first: dict[str, Any]) -> list[str]:
    rivals = sum(ranking.table["may_be_best"].to_pylist()) - 1
    estimate = f"Its estimate is {first['estimate']:#.3g}"
    if first["score"] is not None:
        estimate = f"Its known score is {first['score']:#.3g}"
    elif first["high"] - first["low"] < math.inf:
        estimate += f", from {first['low']:#.3g} to {first['high']:#.3g}"
    told = f"It cannot be told from {rivals:,} of the others" if rivals else "All others can be told from it"
    can_suggest = rivals and len(ranking.suggest(1))
    return [
        f"The first of {len(ranking.order):,} is {first['file']}.",
        f"{estimate}. {told}. {ranking.notes[1]}",
        *ranking.warnings,
        'Next, evaluate those under "Evaluate next" in full, and give their scores.'
        if can_suggest
        else "Next, confirm it on held-out data.",
    ]


def _marks(page: Page) -> tuple[Any, Any, Any]:
    """Return the chart of networks that have an estimate, its points, and their colour."""
    import altair as alt

    best, below = STANDINGS
    chart = (
        page.chart(page.networks)
        .transform_filter("isValid(datum.estimate)")
        .transform_calculate(_standing=f"datum['may be best'] ? '{best}' : '{below}'")
    )
    colour = alt.Color("_standing:N").scale(domain=list(STANDINGS), range=list(STANDINGS.values()))
    shape = alt.ExprRef("isValid(datum.score) ? 'diamond' : 'circle'")
    points = chart.mark_point(
        size=charts.point_size(len(page.networks["file"])), opacity=charts.OPACITY, shape=shape
    )
    return chart, points, colour.legend(title=None, symbolOpacity=1, columns=1)


def _intervals(page: Page) -> list[Plot]:
    """Draw the leaders by name, and if there are more, all by rank."""
    import altair as alt

    chart, points, colour = _marks(page)
    bars = chart.mark_rule(opacity=alt.ExprRef(f"({charts.OPACITY['expr']}) / 2"))
    name = alt.Y("_label:N", title=None, sort=alt.EncodingSortField("rank", op="min"))
    layers = (
        bars.encode(alt.X("low:Q", title="estimate"), name, colour, x2="high:Q"),
        points.encode(alt.X("estimate:Q", title="estimate"), name, colour, size=alt.value(70)),
    )
    leading = [
        layer.transform_filter(f"datum.rank <= {NAMED}").transform_calculate(
            _label="datum.rank + '. ' + datum._name"
        )
        for layer in layers
    ]
    count = len(page.networks["file"])
    plots = [Plot(alt.layer(*leading).properties(height=20 * min(count, NAMED)), is_selectable=True)]
    if count > NAMED:
        rank = alt.X("rank:Q", scale=alt.Scale(nice=False, padding=6))
        every = alt.layer(
            bars.encode(rank, alt.Y("low:Q", title="estimate"), y2="high:Q", color=alt.value(charts.PALE)),
            points.encode(rank, alt.Y("estimate:Q", title="estimate"), colour),
        )
        plots.append(Plot(every.properties(height=20 * NAMED), is_selectable=True))
    return plots


def _against(page: Page, name: str) -> Plot:
    import altair as alt

    _, points, colour = _marks(page)
    column, title = page.networks[name], name.removeprefix(PREFIX)
    points = points.transform_calculate(_value=charts.value_of(name)).transform_filter(
        "isValid(datum._value)"
    )
    if shared.is_numeric(column):
        points = points.encode(
            alt.X(
                "_value:Q", title=title, scale=alt.Scale(padding=10, nice=False, **shared.scale_for(column))
            )
        )
    else:
        spread = alt.XOffset("_spread:Q", scale=alt.Scale(domain=[-0.5, 1.5]))
        points = points.transform_calculate(_spread="datum._id * 0.618 % 1").encode(
            alt.X("_value:N", title=title).axis(labelAngle=0, labelLimit=110), spread
        )
    return Plot(points.encode(alt.Y("estimate:Q"), colour), [name], title, True)
