"""The three pages in Chromium, with the network off. `opened` fails on any console error or request."""

import contextlib
import csv
import hashlib
import io
import json
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

import hiddenprobe
from benchmarks.browser import PHONE, chromium, opened
from benchmarks.pages import write_sweep
from tests.support.commands import hiddenprobe as command
from tests.support.models import mlp
from tests.support.pages import whole_text

pytestmark = pytest.mark.pages

MARKUP = """<img src=x onerror=alert(1)>&amp;"'<!--<script>.pt"""
FORMULA = "=HYPERLINK(1).pt"
CLASSES = ["</script><b>x", "=1+1"]
HYPERPARAMETER = """a.b["'</script>"""
RELU = "--set=activation=relu"
MAIN_PLOT = {
    "compare": "Map",
    "rank": "Estimates",
    "run": "Predicted against true",
    "classes": "Confusion matrix",
}
# Where each of a plot's networks lies in the window.
MARKS = """plot => {
    const box = plot.querySelector(".marks").getBoundingClientRect(), padding = 5, marks = [];
    const [left, top] = plot.view.origin().map((start, axis) => start + padding + (axis ? box.y : box.x));
    const walk = item => {
        if (item.mark?.marktype === "symbol" && item.mark.role === "mark")
            marks.push({id: item.datum._id, x: left + item.x, y: top + item.y, opacity: item.opacity});
        item.items?.forEach(walk);
    };
    walk(plot.view.scenegraph().root);
    return marks;
}"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    write_sweep(folder, 80, inputs=2, trained=48)
    trials = sorted((folder / "sweep").iterdir())
    for index, trial in enumerate(trials):
        values = json.loads((trial / "params.json").read_text()) | {HYPERPARAMETER: CLASSES[index % 2]}
        (trial / "params.json").write_text(json.dumps(values))
    labels = pl.read_csv(folder / "labels.csv")
    for index, name in enumerate((MARKUP, FORMULA)):
        shutil.move(folder / "sweep" / labels["file"][-1 - index], folder / "sweep" / name)
        labels[-1 - index, "file"] = name
    labels.with_columns(kind=pl.Series(CLASSES * 40)).write_csv(folder / "labels.csv")
    (folder / "sweep/broken.pt").write_text("not a network")
    return folder


@pytest.fixture(scope="module")
def pages(folder):
    with contextlib.chdir(folder / "sweep"):
        command("compare", ".", RELU, "--output=../compare", expect=2)
        command(
            "rank",
            ".",
            RELU,
            "--probes=../inputs.npy",
            "--probe-labels=../classes.csv",
            "--output=../rank",
            expect=2,
        )
    files = {job: folder / job / "report.html" for job in ("compare", "rank")}
    with contextlib.chdir(folder):
        for name, flags in {
            "run": ["--set=explain=true", "--set=sweep={spaces: {statnn: {lr: [0.01, 0.001]}}}"],
            "classes": ["--set=zoo.target=kind"],
        }.items():
            command("run", "sweep.yaml", "--executor=inline", *flags)
            files[name] = max(folder.glob("runs/report/*/*/report.html"), key=os.path.getmtime)
    return files


def section(page, heading):
    return page.locator(f'details[data-section="{heading}"]')


def marks_in(page, heading, index=0):
    plot = section(page, heading).locator(".plot").nth(index)
    plot.scroll_into_view_if_needed()
    return plot.evaluate(MARKS)


def response_in(page):
    """Return the colour of a pixel in every row of the response's picture."""
    return (
        section(page, "Response")
        .locator(".plot")
        .evaluate("plot => plot.view.data('data_0').map(pixel => pixel._colour)")[::33]
    )


def exported(page, heading):
    with page.expect_download() as download:
        section(page, heading).get_by_text("Export CSV").click()
    return list(csv.DictReader(io.StringIO(Path(download.value.path()).read_text("utf-8-sig"))))


@pytest.mark.parametrize("job", MAIN_PLOT)
def test_a_mark_is_named_and_a_selection_shows_in_the_table_and_the_other_plots(browser, pages, job):
    with opened(browser, pages[job]) as page:
        files = [row["file"].removeprefix("'") for row in exported(page, "Networks")]
        marks = marks_in(page, MAIN_PLOT[job])
        last = marks[-1]  # which is drawn over any other
        page.mouse.move(last["x"], last["y"])
        tooltip = page.locator("#vg-tooltip-element.visible").inner_text()
        assert files[last["id"]] in tooltip
        assert all(
            word in tooltip
            for word in {"compare": ["relation"], "rank": ["estimate"]}.get(job, ["run", "label", "estimate"])
        )

        page.mouse.click(last["x"], last["y"])
        page.locator("#selection").wait_for()
        assert [row["file"].removeprefix("'") for row in exported(page, "Networks")] == [files[last["id"]]]
        other = marks_in(
            page,
            "Against hyperparameters" if job == "rank" else MAIN_PLOT[job],
            int(job in ("run", "classes")),
        )
        assert [mark["id"] for mark in other if mark["opacity"] > 0.5] == [last["id"]]
        page.get_by_role("button", name="Clear").click()
        assert len(exported(page, "Networks")) == len(files)


def test_a_drag_selects_the_marks_inside_it(browser, pages):
    with opened(browser, pages["compare"]) as page:
        files, marks = [row["file"] for row in exported(page, "Networks")], marks_in(page, "Map")
        xs, ys = sorted(mark["x"] for mark in marks), sorted(mark["y"] for mark in marks)
        gap = max(range(20, 60), key=lambda index: xs[index + 1] - xs[index])
        middle = (xs[gap] + xs[gap + 1]) / 2
        page.mouse.move(xs[0] - 9, ys[0] - 9)
        page.mouse.down()
        page.mouse.move(middle, ys[-1] + 9, steps=4)
        page.mouse.up()
        page.locator("#selection").wait_for()
        inside = {files[mark["id"]] for mark in marks if mark["x"] < middle}
        assert {row["file"] for row in exported(page, "Networks")} == inside


def test_a_row_focuses_the_neighbours_and_the_timeline_and_every_colouring_draws(browser, pages):
    with opened(browser, pages["compare"]) as page:
        rows, first_response = exported(page, "Networks"), response_in(page)
        section(page, "Networks").locator("tbody tr").nth(8).click()
        neighbours = [rows[mark["id"]]["file"] for mark in marks_in(page, "Nearest neighbours")]
        assert neighbours[0] == rows[8]["nearest"]
        assert {rows[mark["id"]]["run"] for mark in marks_in(page, "Timeline", 1)} == {rows[8]["run"]}
        assert {rows[mark["id"]]["family"] for mark in marks_in(page, "Families")} == {rows[8]["family"]}
        assert response_in(page) != first_response
        choices = section(page, "Map").locator("option").all_inner_texts()
        assert {"family", "run", "metrics.accuracy", f"hparams.{HYPERPARAMETER}"} <= set(choices)
        for index in range(len(choices)):
            section(page, "Map").locator("select").select_option(index=index)
            section(page, "Map").locator(".plot").nth(index).locator("svg").wait_for()
            assert len(marks_in(page, "Map", index)) == len(rows)


@pytest.mark.parametrize("job", MAIN_PLOT)
def test_a_table_sorts_searches_and_exports_and_names_stay_text(browser, pages, job):
    with opened(browser, pages[job]) as page:
        table = section(page, "Networks")
        table.get_by_role("columnheader").filter(has_text="step").click()
        steps = [int(row["step"]) for row in exported(page, "Networks") if row["step"]]
        assert steps == sorted(steps) != []
        table.get_by_role("searchbox").fill("onerror")
        table.locator(".dt-info").filter(has_text="filtered").wait_for()
        assert MARKUP in table.locator("tbody").inner_text()
        assert MARKUP in [row["file"] for row in exported(page, "Networks")]
        table.get_by_role("searchbox").fill("")
        table.locator(".dt-info").filter(has_not_text="filtered").wait_for()
        rows = exported(page, "Networks")
        assert f"'{FORMULA}" in [row["file"] for row in rows]
        assert {row[f"hparams.{HYPERPARAMETER}"] for row in rows} == {CLASSES[0], f"'{CLASSES[1]}", ""}
        assert page.locator("img, b").count() == 0
        if job == "classes":
            assert {row["label"] for row in rows} == {CLASSES[0], f"'{CLASSES[1]}"}
            assert CLASSES[0] in section(page, "Confusion matrix").locator("svg").first.text_content()


@pytest.mark.parametrize("job", ["compare", "rank", "run"])
def test_a_page_can_be_audited_and_fits_a_phone(browser, folder, pages, job):
    with opened(browser, pages[job], PHONE) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE[0]
        assert page.locator("h2").first.inner_text() == "Left out"
        assert [
            "not a network" in row["reason"]
            for row in exported(page, "Left out")
            if row["file"] == "broken.pt"
        ] == [True]
        assert ("your own inputs" in page.locator("#verdict").inner_text()) == (job == "rank")
        assert page.locator("code").inner_text().startswith(f"hiddenprobe {job} ")
        for heading in ("Settings", "Versions", "Inputs"):
            section(page, heading).locator("summary").click()
        assert any("relu" in row["value"] for row in exported(page, "Settings"))
        assert {"package": "hiddenprobe", "version": hiddenprobe.__version__} in exported(page, "Versions")
        digest = hashlib.sha256((folder / "sweep" / MARKUP).read_bytes()).hexdigest()[:16]
        assert {"file": MARKUP, "digest": digest} in exported(page, "Inputs")
    assert str(folder.parent) not in whole_text(pages[job])


@pytest.mark.filterwarnings("ignore")
def test_results_display_themselves_in_a_notebook(browser, tmp_path):
    models, architecture = [mlp(4, 8, 3) for _ in range(12)], {"family": "mlp", "activation": "relu"}
    for result, heading in (
        (hiddenprobe.compare(models[:2], architecture), "Layers"),
        (hiddenprobe.compare(models[:3]), "Map"),
        (hiddenprobe.rank(models[:3], architecture), "Estimates"),
        (hiddenprobe.fit(models, list(range(12)), architecture, size="small"), "Probes"),
    ):
        (tmp_path / "cell.html").write_text(f'<meta charset="utf-8">{result._repr_html_()}', "utf-8")
        with opened(browser, tmp_path / "cell.html") as page:
            assert section(page.frames[-1], heading).locator(".marks").count() >= 1
