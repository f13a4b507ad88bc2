"""Baselines in an experiment: what planning refuses, and their sweep, report and `predict`."""

import numpy as np
import polars as pl
import pytest
import torch

from hiddenprobe.methods.registry import METHODS
from pipeline.config.experiment import load
from tests.support.commands import REPOSITORY, TINY, Project, hiddenprobe
from tests.support.models import mlp

ONE_SHAPE = ["nfn-np", "nfn-hnp", "nft", "scalegmn", "scalegmn-b", "monomial-nfn", "magep-nfn"]
RESCALING = ONE_SHAPE[3:]
SIGMOIDS = {
    "name": "build-wild-park",
    "depth": [2, 2],
    "widths": [4],
    "kernels": [3],
    "activations": ["sigmoid"],
}


@pytest.mark.parametrize(
    ("zoo", "methods", "reason"),
    [
        ("cifar10-wp", ONE_SHAPE, "a zoo of mixed architectures"),
        ("build-wild-park", ONE_SHAPE, "a zoo of mixed architectures"),
        (SIGMOIDS, RESCALING, "networks with sigmoid"),
        ("cifar10-gs", ["dws", "transformer-nfn"], "a zoo of the cnn family"),
        (
            "mnist-transformer",
            [*ONE_SHAPE, "dws", "ng-gnn", "ng-t", "dng"],
            "a zoo of the transformer family",
        ),
    ],
)
def test_a_zoo_that_a_method_cannot_read_is_refused_before_any_work(tmp_path, zoo, methods, reason):
    for method in methods:
        project = Project(tmp_path, {"zoo": zoo, "methods": [method]})
        cause, alternatives = project.run(expect=2).err.split("These can: ")
        assert f"'{method}' cannot read {reason}" in cause
        alternatives = set(alternatives.strip(".\n").split(", "))
        assert {"hiddenprobe", "statnn", "lightgbm"} <= alternatives
        assert not set(methods) & alternatives
        assert not project.root.exists()


@pytest.mark.parametrize(
    ("widths", "reason"), [([4, 4, 4], "one hidden layer"), ([4, 4, 5], "mixed architectures")]
)
def test_planning_opens_a_folders_checkpoints_to_refuse_a_method(tmp_path, widths, reason):
    for index, width in enumerate(widths):
        torch.save(mlp(2, width, 3).state_dict(), tmp_path / f"{index}.pt")
    (tmp_path / "labels.csv").write_text("file,y\n0.pt,0\n1.pt,1\n2.pt,2\n")
    zoo = {"name": "folder", "source": ".", "labels": "labels.csv", "target": "y"}
    project = Project(
        tmp_path, {"zoo": zoo | {"architecture": {"family": "mlp", "activation": "relu"}}, "methods": ["dws"]}
    )
    assert reason in project.run(expect=2).err
    assert not project.root.exists()


def test_the_published_sizes_follow_the_zoo():
    def width(zoo):
        return load(zoo, ["methods=[ng-gnn]"]).setups()[None].methods[0].settings.width

    assert [width(zoo) for zoo in ("mnist-inr", "cifar10-gs", "cifar10-wp")] == [32, 256, 64]


def test_the_papers_sweep_gives_trees_as_many_settings_as_the_others():
    from stages.sweep.search import choices

    setup = load("cifar10-gs", ["methods=[nfn-np, lightgbm, random-forest]", "sweep.preset=paper"]).setups()[
        None
    ]
    for search in setup.searches.values():
        assert len({search.trial(choice).settings for choice in choices(search.config)}) == 27


def test_list_and_the_docs_give_every_method(monkeypatch):
    monkeypatch.setenv("COLUMNS", "240")
    shown, docs = hiddenprobe("list").out, (REPOSITORY / "docs/reference/settings.md").read_text()
    for name, settings_class in METHODS.items():
        (line,) = (line for line in shown.splitlines() if line.split()[:1] in ([name], [f"{name}[-cached]"]))
        assert settings_class.source
        assert settings_class.source in line
        assert settings_class.symmetry in line
        assert settings_class.source in docs.split(f"### Method `{name}`")[1].split("###")[0], name


def test_trees_and_a_graph_network_go_through_sweep_train_report_and_predict(finished, tmp_path):
    methods = {"lightgbm": {"size": "small", "least_rows": 2}, "ng-gnn": {"size": "small"}}
    sweep = {"spaces": {"lightgbm": {"features": ["weights", "statistics"]}}}
    project = Project(finished.folder, TINY | {"methods": methods, "seeds": [0], "sweep": sweep})
    assert "2 finished" in project.run().out
    for predictor in project.status()["predictors"]:
        hiddenprobe("predict", predictor["path"], project.paths()["build"], "--output", tmp_path / "out.csv")
        joined = project.table(f"train {predictor['method']} seed 0").join(
            pl.read_csv(tmp_path / "out.csv"), left_on="model_id", right_on="file"
        )
        assert joined["prediction"].n_unique() > 1
        np.testing.assert_allclose(joined["prediction_right"], joined["prediction"], atol=1e-5)
    with open(f"{project.paths()['report']}/report.html") as page:
        assert "Score against cost" in page.read()
