"""Multilabel targets through a whole run, and tables of predictions as other programs write them."""

import json
import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from torch import nn

import hiddenprobe
from hiddenprobe.core.errors import InputError
from hiddenprobe.tasks.classification import Classification
from hiddenprobe.tasks.regression import Regression
from hiddenprobe.zoo.predictions import PredictionTable
from pipeline.planning.nodes import STAGES
from pipeline.store.lease import lease, refuse
from pipeline.store.roots import open_root
from tests.support import commands
from tests.support.commands import Project

ANIMALS = ["=cat", "dog (big)", "fox"]
DOCUMENT = {
    "zoo": {
        **{"name": "folder", "source": "zoo", "labels": "labels.csv", "target": "seen", "task": "multilabel"},
        "architecture": {"family": "mlp", "activation": "tanh"},
    },
    "probes": {"count": 8},
    "methods": {
        "probes": {
            "method": "hiddenprobe-cached",
            "size": "small",
            "epochs": 25,
            "lr": 0.01,
            "label": "=<b>",
        },
        "lightgbm": {"size": "small", "least_rows": 3},
    },
    "sweep": {"spaces": {"probes": {"width": [16, 32]}}, "epochs": 2},
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Networks whose output for an animal is raised if they have seen it."""
    folder, rows = tmp_path_factory.mktemp("animals"), []
    (folder / "zoo").mkdir()
    torch.manual_seed(0)
    for index in range(80):
        network, seen = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 3)), torch.rand(3) < 0.5
        network[2].bias.data += 4 * seen
        torch.save(network.state_dict(), folder / f"zoo/{index}.pt")
        names = "; ".join(np.array(ANIMALS)[seen.numpy()]) or "[]"
        rows.append({"file": f"{index}.pt", "seen": names, **dict(zip(ANIMALS, seen.tolist(), strict=True))})
    pl.DataFrame(rows).write_csv(folder / "labels.csv")
    project = Project(folder, DOCUMENT)
    project.out = project.run().out
    return project


def test_a_multilabel_target_is_learned_swept_tracked_reported_and_predicted(project):
    results = project.table("report").filter(split="test")
    assert results.filter(metric="accuracy")["method"].to_list() == ["probes", "lightgbm"]
    assert results.filter(pl.col("metric").str.starts_with("roc_auc/"))["value"].min() > 0.9
    assert "MLflow still lacks" not in project.out
    assert "as any of 3 classes (=cat, dog (big), fox)" in project.out
    report = Path(project.paths()["report"])
    assert "=<b>" not in (report / "report.html").read_text()
    assert "probes,'=<b>,cached" in (report / "results.csv").read_text()
    assert (report / "figures/confusion-matrix.pdf").exists()

    scores = project.folder / "scores.csv"
    for _ in range(2):  # the second replaces the first
        commands.hiddenprobe(
            "predict", project.status()["predictors"][1]["path"], project.folder / "zoo", "--output", scores
        )
    predicted = pl.read_csv(scores).with_columns(pl.col("file").str.extract(r"(\d+\.pt)$"))
    both = predicted.join(pl.read_csv(project.folder / "labels.csv"), "file")
    assert (both["prediction_fox"] == both["fox"]).mean() > 0.9

    # What `predict` wrote is a table of predictions, and scores as the fit did.
    again = f"methods.again.predictions={scores}"
    project.run(again, "--only=external")
    assert project.summary("external again seed 0", again)["scores"]["test"] == pytest.approx(
        project.summary("train lightgbm seed 0")["scores"]["test"], abs=1e-5
    )
    scores.write_text("\n".join(scores.read_text().splitlines()[:40]))
    assert "has no prediction for" in project.run(again, "--only=external", expect=2).err


def test_columns_of_booleans_are_the_same_target_and_the_dataset_follows_the_latest_labels(project):
    flags = [f"zoo.target={json.dumps(ANIMALS)}", "zoo.task=null"]
    listed = [item["label"].tolist() for item in hiddenprobe.load_zoo(project.file, project.root)]
    project.run(*flags, "--until=pad")
    dataset = hiddenprobe.load_traces(project.file, project.root)
    assert ([item["label"].tolist() for item in dataset], dataset.targets) == (listed, tuple(ANIMALS))
    project.run("zoo.target=fox", "zoo.task=null", "--until=pad")
    dataset = hiddenprobe.load_zoo(project.file, project.root)
    assert ([item["label"] for item in dataset], dataset.classes) == (
        [row[2] for row in listed],
        ("false", "true"),
    )
    with pytest.raises(InputError, match="Did you mean 'tiny'"):
        hiddenprobe.load_zoo("tony", project.root)


def test_a_label_or_units_redo_only_the_report(project):
    assert project.not_done("methods.probes.label=Other") == project.not_done("zoo.units=heads") == {"report"}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("methods.lightgbm.method=statnn", "another method's name"),
        ("methods.probes.label=lightgbm", "two of them are called 'lightgbm'"),
        ("methods.x={predictions: a.csv, width: 3}", "no meaning beside 'predictions'"),
        ("methods.x={predictions: absent.csv}", "cannot read"),
        ("zoo.target=[fox, Fox]", "none twice"),
        ("zoo.target=[fox, seen]", "line 2: .* is not 0 or 1"),
        ("zoo.units={sen: m}", "Did you mean 'seen'"),
    ],
)
def test_a_mistake_is_named(project, flag, message):
    assert re.search(message, project.run(flag, "--dry-run", expect=2).err)


def test_status_shows_a_fit_as_running_only_while_a_run_holds_it(project):
    folder = open_root(str(Path(project.paths()["train lightgbm seed 0"]).parent))
    (folder / "work.json").write_json({"folder": "work-0123456789ab", "inputs": {}})
    (folder / "work-0123456789ab/progress.json").write_json({"done": 0.25, "curve": [{"epoch": 5}]})
    with lease(folder, refuse):
        row = project.rows()["train lightgbm seed 0"]
    assert (row["state"], row["reason"]) == ("running", "25%, epoch 5")
    assert project.not_done() == set()


def test_help_names_the_stages_and_list_is_filtered_and_fits(monkeypatch):
    assert ", ".join(STAGES) in " ".join(commands.hiddenprobe("run", "--help").out.split())
    monkeypatch.setenv("COLUMNS", "80")
    everything = commands.hiddenprobe("list").out
    assert max(map(len, everything.splitlines())) <= 80
    assert "hiddenprobe-transformer[-cached]" in everything
    assert "quickstart" not in commands.hiddenprobe("list", "methods").out
    filtered = commands.hiddenprobe("list", "NFN").out
    assert "nfn-hnp" in filtered
    assert "lightgbm" not in filtered
    assert "matches 'zzz'" in commands.hiddenprobe("list", "zzz", expect=2).err


def read(tmp_path, text, task):
    (tmp_path / "p.csv").write_text(text)
    return PredictionTable.read(tmp_path / "p.csv", task, {"a", "b"}, None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("model_id,prediction\na,Clean\nb,poisoned", [[1, 0], [0, 1]]),
        ("Model ID;probability_poisoned\na;0,25\nb;1", [[0.75, 0.25], [0, 1]]),
        (
            "file,prediction,probability_clean,probability_poisoned\nb,clean,.6,.4\na,clean,1,0",
            [[1, 0], [0.6, 0.4]],
        ),
    ],
)
def test_predicted_classes_are_read_from_names_or_probabilities(tmp_path, text, expected):
    table = read(tmp_path, text, Classification(("clean", "poisoned")))
    predictions = np.array([table.predictions[name] for name in "ab"])
    np.testing.assert_allclose(predictions, expected)
    assert ("roc_auc" in table.score(np.array([0.0, 1.0]), predictions)) == ("probability" in text)


@pytest.mark.parametrize(
    ("text", "task", "message"),
    [
        ("model_id,prediction\na,0.8", Classification(("no", "yes")), "such as 'probability_yes'"),
        ("model_id,probability_yes\na,3", Classification(("no", "yes")), "not probabilities"),
        ("model_id,prediction\na,1\na,2", Regression(), "line 3: 'a' has two predictions"),
        ("model_id,predictions\na,1", Regression(), "Did you mean 'predictions'"),
        ("model_id,prediction\na,high", Regression(), "line 2: .* is not a number"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, text, task, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, task)


def test_rows_of_unknown_networks_are_listed(tmp_path):
    table = read(tmp_path, "model_id,prediction\na,1\nc,2", Regression())
    assert table.warnings == ["Rows that match no labelled network (1): c."]
