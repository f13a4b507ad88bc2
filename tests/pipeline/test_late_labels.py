"""A folder's labels join when a fit starts. Changing them redoes the fits, and nothing else."""

import re
import shutil
from pathlib import Path

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

from hiddenprobe import load_traces, load_zoo, read_runs
from hiddenprobe.zoo.folder import sample
from tests.support.commands import Project, hiddenprobe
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
    torch.save(mlp(3, 8, 6, 2).state_dict(), folder / "zoo/later.pt")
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
    "a first label": ([], {"file": in_row(3, "later.pt", "file")}, "zoo.labels changed"),
    "groups": ([], {"group": pl.int_range(pl.len()) // 2}, "zoo.labels changed"),
    "the draw of the splits": (["zoo.seed=1"], {}, "zoo.seed changed from 0 to 1"),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_labels_redoes_only_the_fits_and_they_equal_a_fresh_runs(project, tmp_path, change):
    flags, columns, reason = CHANGES[change]
    before = project.paths()
    edit_labels(project, **columns)
    assert project.not_done(*flags) == {*FITS, "report"}
    assert project.rows(*flags)["train statnn seed 0"]["reason"].startswith(reason)

    project.run("--until=train", *flags)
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
    edit_labels(project, kind=pl.lit("z"), note=pl.lit("new"), activation=pl.lit("Tanh"))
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
    assert out.count("Files without a label (6): 0.pt, 14.pt") == 2  # as a warning, and under the table


@pytest.mark.parametrize("change", ["checkpoint", "setting", "new network"])
def test_other_networks_or_settings_are_ingested_again(project, change):
    flags = ["zoo.target=sparse", "--dry-run"]
    if change == "checkpoint":
        torch.save(mlp(3, 8, 6, 2).state_dict(), project.folder / "zoo/5.pt")
    elif change == "setting":
        edit_labels(project, activation=pl.lit("relu"))
    else:
        shutil.copy(project.folder / "zoo/1.pt", project.folder / "zoo/30.pt")
    (row,) = [line.split() for line in project.run(*flags).out.splitlines() if line.split()[:1] == ["ingest"]]
    assert row[:3] == ["ingest", "run", "stale:"]


def test_a_stray_file_beside_the_tables_does_not_cost_a_new_ingest(project):
    Path(project.paths()["ingest"], ".DS_Store").touch()
    assert project.not_done("zoo.target=sparse") == {*FITS, "report"}


def test_the_tables_hold_every_checkpoint_and_no_label(project):
    for stage in ("ingest", "pad", "trace"):
        rows = project.table(stage)
        assert "later.pt" in rows["model_id"]
        assert (len(rows), rows["split"].count(), rows["group"].count()) == (31, 0, 0)
        assert rows["label"].is_nan().all()
    labels = pl.read_parquet(project.status()["labels"])
    assert labels["label"].equals(labels["shift"])
    assert [item["model_id"] for item in load_zoo("tiny", project.root)] == sorted(labels["model_id"])
    assert len(labels) == 30


def test_an_unlabelled_file_that_cannot_be_used_is_listed_and_stops_nothing_until_it_has_a_label(project):
    before, paths = {fit: project.table(fit) for fit in FITS}, {fit: project.paths()[fit] for fit in FITS}
    zoo, state = project.folder / "zoo", mlp(3, 8, 6, 2).state_dict()
    (zoo / "cut.pt").write_bytes((zoo / "1.pt").read_bytes()[:200])
    (zoo / "dangling.pt").symlink_to("absent")
    torch.save(state | {"0.bias": state["0.bias"] * torch.nan}, zoo / "nan.pt")
    torch.save({name: torch.full_like(tensor, 3e38) for name, tensor in state.items()}, zoo / "huge.pt")
    for number in range(40):  # more than have a label
        torch.save(mlp(5, 4, 7).state_dict(), zoo / f"other-{number}.pt")
    out = project.run("--until=train").out
    assert "cannot be used (2): cut.pt, dangling.pt" in out
    assert "NaN or infinite (1): nan.pt" in out
    assert "left out: cut.pt: corrupt" in out
    assert "tokenizer differ (40): other-0.pt" in out
    assert "overflow (1): huge.pt" in out
    assert project.not_done() == {"report"}
    assert {fit: project.paths()[fit] for fit in FITS} == paths  # no fit was redone
    left_out = pl.read_parquet(project.status()["left_out"])
    assert set(left_out["model_id"]) == {file.name for file in zoo.iterdir() if not file.stem.isdigit()}
    project.run("--only=train", "--force")
    for fit in FITS:
        assert_frame_equal(project.table(fit), before[fit], abs_tol=1e-4)

    for name, message in [
        ("cut.pt", "cut.pt: corrupt"),
        ("other-0.pt", "other-0.pt has inputs of shape [5]"),
    ]:
        edit_labels(project, file=in_row(3, name, "file"))
        assert message in project.run("--until=train", "methods=[hiddenprobe-cached]", expect=2).err

    edit_labels(project, file=in_row(3, "huge.pt", "file"))
    assert "a million times the usual (1): huge.pt" in project.run("--until=train").out
    assert "huge.pt" in pl.read_parquet(project.status()["left_out"])["model_id"]
    assert all("huge.pt" not in project.table(fit)["model_id"] for fit in FITS)


def test_a_labelled_network_whose_responses_overflow_is_named(project):
    deep = mlp(3, *[8] * 8, 2).state_dict()
    torch.save(
        {name: torch.full_like(tensor, 1e5) for name, tensor in deep.items()}, project.folder / "zoo/5.pt"
    )
    flags = "--until=train", "methods=[hiddenprobe-cached]", "zoo.architecture.activation=relu"
    assert "the responses of 5.pt overflow" in project.run(*flags, expect=1).err


def test_a_changed_checkpoint_with_a_label_redoes_the_fits(project):
    before = project.paths()
    torch.save(mlp(3, 8, 6, 2).state_dict(), project.folder / "zoo/5.pt")
    project.run("--until=trace")
    assert project.not_done() == {*FITS, "report"}
    assert project.rows()["train statnn seed 0"]["reason"].startswith("zoo.source changed")
    assert project.paths()["trace"] != before["trace"]


def test_an_unlabelled_network_does_not_widen_the_traces_that_are_loaded(project):
    shape = load_traces("tiny", project.root)[0]["hidden"].shape
    torch.save(mlp(3, 40, 2).state_dict(), project.folder / "zoo/wide.pt")
    project.run("--until=trace")
    assert load_traces("tiny", project.root)[0]["hidden"].shape == shape


def test_every_target_of_a_study_is_checked_before_any_fit(project):
    (project.folder / "zoo/7.pt").write_bytes(b"cut")  # which has a shift, and no value under "sparse"
    result = project.run("study={setting: zoo.target, values: [sparse, shift]}", expect=2)
    assert "7.pt" in result.err
    assert "set zoo.max_rejected" in result.err
    assert "pad: done" not in result.out


def test_a_root_inside_the_folder_is_not_taken_for_checkpoints(first_run, tmp_path):
    project = with_inputs_of(first_run, Project(tmp_path, DOCUMENT, tmp_path / "zoo/runs"))
    project.run("--until=train")
    assert project.not_done() == {"report"}


def test_a_folder_that_is_also_a_root_gives_all_of_the_users_checkpoints_and_no_other(unbroken, tmp_path):
    folder = shutil.copytree(unbroken.root, tmp_path / "runs")
    names = ["a.pt", "logs/b.pt", "scratch/c.pt", f"train/{'0' * 16}/d.pt"]
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        torch.save(mlp(3, 8, 2).state_dict(), folder / name)
    assert read_runs(folder)["file"].to_pylist() == names
    result = hiddenprobe("compare", folder, "--set=activation=tanh")
    assert "Compared 4 networks" in result.out
    assert "warning" not in result.out + result.err

    shutil.copytree(next(folder.glob("train/*/*/predictor")), folder / "saved")
    result = hiddenprobe("compare", folder, "--set=activation=tanh")
    assert "Compared 4 networks" in result.out
    assert f"each is a predictor (1): {folder}/saved" in result.out + result.err


def test_a_method_gets_the_defaults_of_the_whole_zoo_and_not_of_the_sample_that_was_planned_on(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sample, "MAX_OPENED", 2)
    (tmp_path / "zoo").mkdir()
    for number in range(8):  # a curve is redrawn only if no network is wide
        torch.save(mlp(1, 80 if number == 5 else 4, 1).state_dict(), tmp_path / f"zoo/{number}.pt")
    pl.DataFrame({"file": [f"{n}.pt" for n in range(8)], "shift": range(8)}).write_csv(
        tmp_path / "labels.csv"
    )
    project = Project(tmp_path, DOCUMENT | {"methods": {"hiddenprobe": {"size": "small"}}})
    assert "so it is made again" in project.run("--until=train").out
    assert project.summary("train hiddenprobe seed 0")["settings"]["picture"] == 0
    assert project.not_done() == {"report"}
