"""One interactive page that opens from disk. Users' text reaches it only as escaped HTML, or as data."""

import base64
import gzip
import html
import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2

from hiddenprobe.core import user_cache
from hiddenprobe.core.errors import as_text
from hiddenprobe.core.paths import printable
from hiddenprobe.reports import audit, charts
from hiddenprobe.reports.audit import Audit
from hiddenprobe.reports.command_line import command, without_paths

if TYPE_CHECKING:
    import altair as alt

GENERATOR = '<meta name="generator" content="HiddenProbe">'
STATIC_ROWS = 30  # of each table, which are there even without scripts
TextTable = list[list[str]]  # the header, then the rows
# Columns by name. One whose name begins with "_" is not shown, and "_id" is a row of the page's networks.
Table = dict[str, list[Any]]


class Plot(NamedTuple):
    chart: Any  # of Altair, on data from `Page.chart`
    details: Sequence[str] = ()  # the columns that hovering shows, besides those of a mark's network
    choice: str = ""  # if a section's plots have these, a menu shows one at a time
    is_selectable: bool = False  # whether its marks are networks that a drag selects


class Section(NamedTuple):
    heading: str
    captions: Sequence[str] = ()
    plots: Sequence[Plot] = ()
    table: Table | None = None
    notes: Sequence[str] = ()  # below the table
    menu: str = ""  # what the menu of plots, or of `picks`, is called
    picks: Mapping[str, int] = {}  # networks that a menu offers to focus on
    is_folded: bool = False

    @property
    def has_content(self) -> bool:
        return bool(self.plots) or any((self.table or {}).values())


@dataclass
class Page:
    """A report.

    Attributes:
        verdict: The answer, how sure it is, and what to do next.
        networks: A row for each network that a mark or another table's row may stand for.
        hover: Those of its columns that name a network.
        focus: The network that the plots of a single one show until another is clicked.
    """

    title: str
    verdict: list[str]
    networks: Table = field(default_factory=dict)
    hover: Sequence[str] = ()
    focus: int = 0
    sections: list[Section] = field(default_factory=list)
    tables: dict[str, Table] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.networks["_id"] = list(range(len(self.networks.get("file", ()))))
        self.networks["_name"] = short_names(self.networks.get("file", []))
        self.name_of(self.networks)

    def name_of(self, table: Table) -> str:
        """Return the name under which the page holds this table, once however often it is used."""
        name = next(
            (name for name, known in self.tables.items() if known is table), f"table{len(self.tables)}"
        )
        self.tables[name] = table
        return name

    def chart(self, table: Table) -> "alt.Chart":
        import altair as alt

        return alt.Chart(alt.NamedData(self.name_of(table)))

    def add(self, *sections: Section | None) -> None:
        """Add those that have anything to show."""
        self.sections += [each for each in sections if each and each.has_content]


def columns_of(rows: Sequence[Mapping[str, Any]]) -> Table:
    """Return the rows as a table, without the columns that are empty."""
    names = dict.fromkeys(name for row in rows for name, cell in row.items() if cell is not None)
    return {name: [row.get(name) for row in rows] for name in names}


def text_columns(table: TextTable) -> Table:
    return {name: [row[index] for row in table[1:]] for index, name in enumerate(table[0])} if table else {}


def short_names(names: Sequence[str], limit: int = 28) -> list[str]:
    """Return labels for a plot. Long names lose the words that all have, and then their middle."""
    if max(map(len, names), default=0) <= limit:
        return list(names)
    words = [re.findall(r"[^/_]+[/_]*", name) for name in names]
    shared = set.intersection(*map(set, words))
    names = [
        "".join(word for word in own if word not in shared).rstrip("/_") or "".join(own) for own in words
    ]
    return [
        name if len(name) <= limit else f"{name[: limit // 2]}…{name[1 - limit // 2 :]}" for name in names
    ]


def render(page: Page, record: Audit) -> str:
    """Return the HTML. What was left out follows the verdict, and the record ends the page."""
    left_out, *folded = _audit_sections(record)
    sections = [each for each in (left_out, *page.sections, *folded) if each.has_content]
    plots = [
        [charts.for_page(plot.chart, plot.is_selectable), list(plot.details)]
        for section in sections
        for plot in section.plots
    ]
    names = [page.name_of(section.table) if section.table else None for section in sections]
    tables = {
        name: [[_text(key), _cells(table[key])] for key in table] for name, table in page.tables.items()
    }
    data = {"tables": tables, "plots": plots, "hover": list(page.hover), "focus": page.focus}

    def resource(name: str) -> str:
        return (files(__package__) / name).read_text("utf-8")

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"text": _text, "prose": lambda text: _text(without_paths(text))}
    return environment.from_string(resource("page.html")).render(
        page=page,
        warnings=record.warnings,
        command=command(),
        sections=zip(sections, names, map(_static_rows, sections), strict=True),
        script=resource("page.js"),
        data=_packed(data),
        libraries=_libraries(),
    )


def _audit_sections(record: Audit) -> list[Section]:
    def table(names: tuple[str, str], rows: Sequence[tuple[str, Any]]) -> Table:
        return {name: [without_paths(str(row[index])) for row in rows] for index, name in enumerate(names)}

    digests = "The first 16 digits of each file's SHA-256, or for one in a bucket its size and time."
    return [
        Section("Left out", table=table(("file", "reason"), record.left_out)),
        Section("Settings", table=table(("setting", "value"), list(record.settings.items())), is_folded=True),
        Section("Versions", table=table(("package", "version"), audit.versions()), is_folded=True),
        Section(
            "Inputs", [digests], table=table(("file", "digest"), list(record.digests.items())), is_folded=True
        ),
    ]


def in_notebook(page: Page) -> str:
    """Return the page in a frame of its own, so that it shares no scripts or styles with the notebook."""
    attributes = 'sandbox="allow-scripts allow-downloads" style="width: 100%; height: 720px; border: 0"'
    return f'<iframe title="HiddenProbe" {attributes} srcdoc="{html.escape(render(page, Audit()))}"></iframe>'


def pdf(page: Page, section: Section) -> bytes:
    """Return the section's plots side by side, for a paper."""
    import vl_convert

    spec = charts.for_print([plot.chart for plot in section.plots])
    used = json.dumps(spec)
    spec["datasets"] |= {name: _rows(table) for name, table in page.tables.items() if f'"{name}"' in used}
    spec["params"] = charts.parameters(next(iter(_rows(page.networks, page.focus, page.focus + 1)), None))
    return vl_convert.vegalite_to_pdf(spec, allowed_base_urls=[])


def _text(text: object) -> str:
    return as_text(printable(str(text)))


def _cells(column: list[Any]) -> list[Any]:
    """JSON has no NaN and no infinity."""

    def plain(cell: Any) -> Any:
        if isinstance(cell, float):
            return float(f"{cell:.9g}") if math.isfinite(cell) else None
        return printable(cell) if isinstance(cell, str) else cell

    return list(map(plain, column))


def _rows(table: Table, start: int = 0, stop: int | None = None) -> list[dict[str, Any]]:
    columns = (_cells(column[start:stop]) for column in table.values())
    return [dict(zip(table, row, strict=True)) for row in zip(*columns, strict=True)]


def _static_rows(section: Section) -> TextTable:
    shown = {name: column for name, column in (section.table or {}).items() if not name.startswith("_")}
    rows = [["" if cell is None else cell for cell in row.values()] for row in _rows(shown, 0, STATIC_ROWS)]
    return [list(shown), *rows]


def _packed(value: Any) -> str:
    content = json.dumps(value, separators=(",", ":"), allow_nan=False).encode()
    return base64.b64encode(gzip.compress(content, 6, mtime=0)).decode()


@cache
def _libraries() -> str:
    """Return the scripts and styles of Vega and DataTables. Bundling takes seconds, so they are cached."""
    key = f"1 {version('vl-convert-python')} {version('itables')}"
    if cached := user_cache.read("page libraries", [key]).get(key):
        return cached
    import itables.options
    import vl_convert

    tables = Path(itables.options.dt_bundle)
    sources = {
        "vega": vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;"),
        "tables": tables.read_text("utf-8"),
        "styles": tables.with_suffix(".css").read_text("utf-8"),
    }
    user_cache.write("page libraries", {key: (packed := _packed(sources))})
    return packed
