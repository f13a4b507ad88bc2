"""A folder's labels join when a fit starts. Changing them redoes the fits, and nothing else."""

import re
import shutil
from pathlib import Path

import polars as pl
import pytest
import torch

from tests.support.commands import Project
from tests.support.models import mlp, shifted_mlps

KEPT = ("ingest", "pad", "probes", "trace")
FITS = {"train hiddenprobe-cached seed 0", "train statnn seed 0"}
DOCUMENT = {
    "zoo": {
        **{"name": "folder", "source": "zoo", "labels": "labels.csv", "target": "shift"},
        "architecture": {"family": "mlp", "activation": "tanh"},
    },
    "probes": {"count": 4},
    "methods": {name: {"size": "small"} for name in ("hiddenprobe-cached", "statnn")},
    "train": {"epochs": 2},
}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    (folder / "zoo").mkdir()
    models, shifts = shifted_mlps(30)
    models[0] = mlp(3, 8, 6, 5, 2)  # the only deep one, which sizes the predictors while it has a label
    for number, model in enumerate(models):
        torch.save(model.state_dict(), folder / f"zoo/{number}.pt")
    table = {
        "file": [f"{number}.pt" for number in range(30)],
        "shift": list(map(float, shifts)),
        "kind": ["abc"[number % 3] for number in range(30)],
        "sparse": [number % 7 or None for number in range(30)],
    }
    pl.DataFrame(table).write_csv(folder / "labels.csv")
    project = Project(folder, DOCUMENT)
    project.run("--until=train")
    return project


def with_inputs_of(source, project):
    shutil.copytree(source.folder / "zoo", project.folder / "zoo")
    shutil.copy(source.folder / "labels.csv", project.folder)
    return project


@pytest.fixture
def project(first_run, tmp_path):
    return with_inputs_of(first_run, first_run.copy_to(tmp_path / "changed"))


def edit_labels(project, **columns):
    file = project.folder / "labels.csv"
    pl.read_csv(file).with_columns(**columns).write_csv(file)


def in_row(number, value, column):
    return pl.when(pl.int_range(pl.len()) == number).then(pl.lit(value)).otherwise(pl.col(column))


CHANGES = {
    "classes for a number": (["zoo.target=kind"], {}, 'zoo.target changed from "shift" to "kind"'),
    "a target that some lack": (["zoo.target=sparse"], {}, "zoo.target changed"),
    "one label": ([], {"shift": in_row(3, 9.5, "shift")}, "zoo.labels changed"),
    "groups": ([], {"group": pl.int_range(pl.len()) // 2}, "zoo.labels changed"),
    "the draw of the splits": (["zoo.seed=1"], {}, "zoo.seed changed from 0 to 1"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_labels_redoes_only_the_fits_and_they_equal_a_fresh_runs(project, tmp_path, change):
    flags, columns, reason = CHANGES[change]
    before = project.paths()
    edit_labels(project, **columns)
    assert project.not_done(*flags) == {*FITS, "report"}
    assert project.rows(*flags)["train statnn seed 0"]["reason"].startswith(reason)

    assert "The zoo's tables are kept" in project.run("--until=train", *flags).out
    assert [project.paths(*flags)[stage] for stage in KEPT] == [before[stage] for stage in KEPT]
    assert project.not_done(*flags) == {"report"}
    fresh = with_inputs_of(project, Project(tmp_path / "fresh", DOCUMENT))
    fresh.run("--until=train", *flags)
    for fit in FITS:
        assert project.table(fit, *flags).equals(fresh.table(fit, *flags))


def test_the_report_counts_the_networks_that_the_fits_used(project):
    project.run("zoo.target=sparse")
    page = Path(project.paths("zoo.target=sparse")["report"], "report.html").read_text()
    (counts,) = re.findall(r"(\d+) train, (\d+) val, (\d+) test in these fits", page)
    assert sum(map(int, counts)) == 25


def test_a_column_that_no_fit_reads_redoes_nothing(project):
    edit_labels(project, kind=pl.lit("z"), note=pl.lit("new"))
    assert project.not_done() == {"report"}


def test_a_holdout_reads_the_table_as_it_is_now(project):
    flags = ["holdout={column: team, values: [red]}", "methods={statnn: {size: small}}"]
    edit_labels(project, team=pl.lit("blue"))
    for number in (4, 5):
        edit_labels(project, team=in_row(number, "red", "team"))
        out = project.run("--until=train", *flags).out
    assert "pad: done" not in out
    held_out = project.table("train statnn seed 0", *flags).filter(split="holdout")
    assert held_out["model_id"].to_list() == ["4.pt", "5.pt"]


def test_the_report_names_the_files_that_lack_the_current_target(project):
    out = project.run("zoo.target=sparse", "methods={statnn: {size: small}}").out
    assert out.count("Files without a label (5): 0.pt, 14.pt") == 2  # as a warning, and under the table


@pytest.mark.parametrize("change", ["checkpoint", "setting", "new network", "force"])
def test_an_earlier_ingest_is_not_taken_for_other_networks(project, change):
    flags = ["zoo.target=sparse", "--dry-run"]
    if change == "checkpoint":
        torch.save(mlp(3, 8, 6, 2).state_dict(), project.folder / "zoo/5.pt")
    elif change == "setting":
        edit_labels(project, activation=pl.lit("relu"))
    elif change == "new network":
        shutil.copy(project.folder / "zoo/1.pt", project.folder / "zoo/30.pt")
        with (project.folder / "labels.csv").open("a") as file:
            file.write("30.pt,0.5,a,1\n")
    else:
        flags.append("--force")
    (row,) = [line.split() for line in project.run(*flags).out.splitlines() if line.split()[:1] == ["ingest"]]
    assert row[:3] == ["ingest", "run", "stale:"]


def test_a_stray_file_beside_the_tables_does_not_cost_a_new_ingest(project):
    Path(project.paths()["ingest"], ".DS_Store").touch()
    assert project.not_done("zoo.target=sparse") == {*FITS, "report"}
