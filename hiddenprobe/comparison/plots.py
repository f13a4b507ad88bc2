"""The plots of a comparison's page."""

import re
from collections import Counter
from typing import Any

import altair as alt
import polars as pl
import pyarrow as pa

from hiddenprobe.comparison.layout import map_positions, tree_positions
from hiddenprobe.comparison.outliers import ODD
from hiddenprobe.comparison.tables import Findings
from hiddenprobe.reports import charts
from hiddenprobe.reports.networks import METRIC, is_numeric, scale_for
from hiddenprobe.reports.pages import Page, Plot, Section, Table, columns_of, short_names

NAMED_COLOURS, MAX_PICKS, MAX_NAMED = 6, 500, 24
MAX_MOVES, MAX_LAYERS, MAX_METRICS = 60_000, 24, 4
COUNTERS = re.compile(r"iteration|time|epoch|step|pid")  # which trainers log beside the metrics
FOCUS = "the network that you last clicked"


def zoo_map(page: Page, findings: Findings, logged: list[str]) -> Section:
    networks = page.networks
    networks["_x"], networks["_y"] = map_positions(findings).round(3).T.tolist()
    networks.setdefault("family", [None] * len(networks["file"]))
    columns = [name for name in ("family", "run", "step", "outlier score", *logged) if name in networks]
    size = charts.point_size(len(networks["file"]))
    hidden_axis = {"axis": None, "scale": alt.Scale(padding=14, nice=False)}
    points = (
        page.chart(networks)
        .transform_calculate(_kind=f"datum.role || (datum['outlier score'] > {ODD} ? 'outlier' : 'network')")
        .mark_point(
            size=alt.ExprRef(f"{size} * (datum._kind == 'outlier' ? 2 : 1)"),
            opacity=charts.OPACITY,
            invalid=None,
        )
        .encode(alt.X("_x:Q", **hidden_axis), alt.Y("_y:Q", **hidden_axis))
        .encode(
            alt.Shape("_kind:N", legend=None).scale(
                domain=["network", "outlier", "candidate"], range=["circle", "triangle-up", "square"]
            )
        )
        .properties(height=420 if len(networks["file"]) > 12 else 220)
    )
    caption = "Relatives lie together, and long distances mean nothing. A triangle is an outlier"
    caption += ", and a square a candidate." if findings.has_candidates else "."
    plots = [Plot(_coloured(points, name, networks[name]), [name], name, True) for name in columns]
    return Section("Map", [caption], plots, menu="Colour by")


def _coloured(points: Any, name: str, column: list[Any]) -> Any:
    value = charts.value_of(name)
    if name != "family" and is_numeric(column):
        scale = alt.Scale(scheme="viridis", **scale_for(column))
        colour = (
            alt.when("!isValid(datum._value)")
            .then(alt.value(charts.PALE))
            .otherwise(alt.Color("_value:Q", title=name, scale=scale))
        )
        return points.transform_calculate(_value=value).encode(color=colour)
    common = [
        str(each)
        for each, _ in Counter(each for each in column if each is not None).most_common(NAMED_COLOURS)
    ]
    has_others = len(set(column) - {None}) > len(common)
    labels = {each: charts.COLOURS[index] for index, each in enumerate(common)}
    labels |= {"(others)": charts.GREY} if has_others else {}
    labels |= {"(none)": charts.PALE} if None in column else {}
    text = f"'' + {value}"
    named = f"indexof({charts.literal(common)}, {text}) < 0 ? '(others)' : {text}"
    shown = f"isValid({value}) ? ({named}) : '(none)'"
    scale = alt.Scale(domain=list(labels), range=list(labels.values()))
    legend = alt.Legend(title=name, symbolOpacity=1, columns=4 if name == "family" else 2)
    return points.transform_calculate(_value=shown).encode(alt.Color("_value:N", scale=scale, legend=legend))


def families(page: Page, findings: Findings, links: Table) -> Section:
    """Draw the focused network's family as an indented tree, above the table of all links."""
    positions, family = tree_positions(findings), findings.lineage.families.family
    ends = zip(links.get("_id", []), links.get("_other", []), strict=True)
    evidence = dict(zip(map(frozenset, ends), links.get("evidence", []), strict=True))
    rows, sizes = [], Counter(family[family >= 0].tolist())
    for network, (depth, row, above) in positions.items():
        link = evidence.get(frozenset((network, above)))
        node: dict[str, Any] = {"_id": network, "_family": int(family[network]), "_depth": depth, "_row": row}
        node |= {"_above_depth": positions[above][0], "_above_row": positions[above][1], "link": link}
        rows.append(
            node | {"_label": page.networks["_name"][network] if sizes[family[network]] <= MAX_NAMED else ""}
        )
    caption = f"The family of {FOCUS}, joined by its closest links. The tree does not say which is older."
    if not rows:
        return Section("Families", table=links)
    tree = page.chart(columns_of(rows)).transform_filter("datum._family === focus.family")
    x = alt.X(
        "_depth:Q",
        axis=None,
        scale=alt.Scale(range=[8, alt.ExprRef("max(60, min(width - 220, 300))")], nice=False, zero=True),
    )
    y = alt.Y("_row:Q", axis=None, scale=alt.Scale(reverse=True, padding=10, nice=False))
    lines = {"color": charts.PALE, "tooltip": None}
    down = (
        tree.mark_rule(**lines)
        .encode(x.copy(), y, y2="_above_row:Q")
        .transform_calculate(_depth="datum._above_depth")
    )
    across = tree.mark_rule(**lines).encode(x, y, x2="_above_depth:Q")
    labels = tree.mark_text(align="left", dx=9, color="black").encode(x, y, text="_label:N")
    nodes = tree.mark_point(size=70, opacity=charts.OPACITY).encode(x, y)
    title = alt.Title(
        alt.ExprRef("isValid(focus.family) ? 'Family ' + focus.family : focus._name + ' has no family'")
    )
    chart = alt.layer(down, across, labels, nodes).properties(
        title=title, height=min(360, 30 + 18 * max(sizes.values()))
    )
    leaders = {int(family[network]): network for network, (depth, _, _) in positions.items() if not depth}
    picks = {
        f"{number}: {sizes[number]:,} networks": leaders[number] for number in sorted(leaders)[:MAX_PICKS]
    }
    return Section("Families", [caption], [Plot(chart, ["link"])], links, menu="Family", picks=picks)


def neighbours(page: Page, nearest: Table) -> Section:
    names = page.name_of(page.networks)
    chart = (
        page.chart(nearest)
        .transform_filter("datum._of === focus._id")
        .transform_lookup("_id", from_=alt.LookupData(alt.NamedData(names), "_id", ["_name"]))
        .transform_calculate(
            _label="(datum._place + 1) + '. ' + datum._name",
            _kind="datum.link == 'none' ? 'no relation' : 'relative'",
        )
        .mark_point(size=90, opacity=charts.OPACITY)
        .encode(
            alt.X("similarity:Q", scale=alt.Scale(domain=[0, 1])),
            alt.Y(
                "_label:N",
                title=None,
                sort=alt.EncodingSortField("_place", op="min"),
                axis=alt.Axis(grid=True),
            ),
            alt.Color("_kind:N", title=None).scale(
                domain=["relative", "no relation"], range=[charts.BLUE, charts.PALE]
            ),
        )
        .properties(
            title=alt.Title(alt.ExprRef("focus._name")), height=20 * (1 + max(nearest["_place"], default=0))
        )
    )
    details = ["link", "similarity", "kinship", "weight_correlation"]
    return Section("Nearest neighbours", [f"Those of {FOCUS}."], [Plot(chart, details)])


def timeline(page: Page, table: pa.Table) -> Section | None:
    """Draw the focused network's run: how its layers moved, beside what was logged."""
    if not len(table):
        return None
    whole = pl.DataFrame(table)
    jumps_first = [pl.col("jumped").any().alias("jumps"), pl.len()]
    runs = (
        whole.group_by("run", maintain_order=True)
        .agg(jumps_first)
        .sort("jumps", "len", descending=True, maintain_order=True)
    )
    layers = whole.group_by("run", "layer", maintain_order=True).agg(
        pl.col("jumped").any(), pl.col("from_first").max()
    )
    layers = layers.sort("jumped", "from_first", descending=True, nulls_last=True, maintain_order=True)
    kept = layers.group_by("run", maintain_order=True).head(MAX_LAYERS)
    moves = whole.join(kept, ["run", "layer"], "semi", maintain_order="left")
    moves = runs.select("run").join(moves, "run", maintain_order="left_right").head(MAX_MOVES)
    ids = {name: index for index, name in enumerate(page.networks["file"])}
    shown: Table = moves.select(
        "run", "step", "layer", "from_last", "from_first", "settled", "jumped"
    ).to_dict(as_series=False)
    shown["_id"] = [ids[name] for name in moves["file"]]
    for name in ("from_last", "from_first"):
        shown[name] = moves[name].round_sig_figs(4).to_list()
    first_of = dict(reversed(list(zip(shown["run"], shown["_id"], strict=True))))
    picks = {
        run + " (jumps)" * jumps: first_of[run]
        for run, jumps, _ in runs.head(MAX_PICKS).rows()
        if run in first_of
    }
    page.focus = next(iter(picks.values()))
    own_run = dict(zip(shown["_id"], shown["run"], strict=True))
    page.networks["_timeline"] = [own_run.get(index) for index in page.networks["_id"]]

    of_run = page.chart(shown).transform_filter("datum.run === focus._timeline")
    step = alt.X("step:Q", axis=alt.Axis(tickMinStep=1, format=",d"), scale=alt.Scale(nice=False, padding=8))
    jumps = (
        of_run.transform_filter("datum.jumped")
        .mark_rule(color=charts.RED, strokeDash=[4, 3], tooltip=None)
        .encode(step)
    )
    is_one_run_small = moves["layer"].n_unique() <= len(charts.COLOURS)
    colour = alt.Color(
        "layer:N", sort=None, scale=alt.Scale() if is_one_run_small else alt.Scale(scheme="viridis")
    )
    colour = colour.legend(columns=2, symbolLimit=8, symbolOpacity=1)
    plots = []
    for name, title in {
        "from_last": "moved since the last checkpoint",
        "from_first": "moved since the first",
    }.items():
        lines = of_run.encode(step, alt.Y(f"{name}:Q", title=title, scale=alt.Scale(zero=True)), colour)
        points = lines.mark_point(
            size=40, opacity=charts.OPACITY, shape=alt.ExprRef("datum.settled ? 'square' : 'circle'")
        )
        chart = alt.layer(jumps, lines.mark_line(strokeWidth=1.3, tooltip=None), points).properties(
            height=200
        )
        plots.append(Plot(chart, ["layer", name, "settled", "jumped"], is_selectable=True))
    metrics = [name for name in page.networks if name.startswith(METRIC) and not COUNTERS.search(name)]
    metrics.sort(key=lambda name: not any(word in name.lower() for word in ("loss", "acc", "score")))
    for name in metrics[:MAX_METRICS]:
        lines = (
            page.chart(page.networks)
            .transform_filter("isValid(datum._timeline) && datum._timeline === focus._timeline")
            .transform_calculate(_value=charts.value_of(name))
            .transform_filter("isValid(datum._value)")
            .encode(step, alt.Y("_value:Q", title=name.removeprefix(METRIC)))
        )
        points = lines.mark_point(size=40, color=charts.GREY, opacity=charts.OPACITY)
        chart = alt.layer(jumps, lines.mark_line(color=charts.GREY, tooltip=None), points).properties(
            height=200
        )
        plots.append(Plot(chart, [name], is_selectable=True))
    captions = [
        f"The run of {FOCUS}. A move is a fraction of the layer's size. A dashed line is a jump, "
        "and a square a layer that has settled."
    ]
    if len(moves) < len(whole):
        captions.append(
            f"Only the {MAX_LAYERS} layers that moved most, and {MAX_MOVES:,} rows, are on this page."
        )
    return Section("Timeline", captions, plots, shown, menu="Run", picks=picks)


def layer_moves(page: Page, layers: list[dict[str, Any]]) -> Plot:
    table = columns_of(layers)
    table["_label"] = [f"{index + 1}. {name}" for index, name in enumerate(short_names(table["layer"]))]
    bars = page.chart(table).mark_bar(color=charts.GREY)
    x = alt.X("moved:Q", title="distance between matched units", scale=alt.Scale(zero=True))
    return Plot(bars.encode(x, alt.Y("_label:N", sort=None, title=None)), ["layer", "moved", "cka"])
