"""From a folder and a table to predictions."""

import shutil

import numpy as np
import polars as pl
import pytest
import torch

from tests.support.commands import Project, hiddenprobe, mlflow_runs
from tests.support.models import ResNet, mlp, shifted_mlps

DOCUMENT = {
    "zoo": {
        **{"name": "folder", "source": "zoo", "labels": "labels.csv", "target": "shift"},
        "architecture": {"family": "mlp", "activation": "tanh"},
    },
    "probes": {"count": 4},
    "methods": {name: {"size": "small"} for name in ("hiddenprobe", "hiddenprobe-cached", "statnn")},
    "train": {"epochs": 2},
    "resources": {"train": {"parallel": 1}, "trace": {"parallel": 1}},
}


def write_zoo(folder):
    (folder / "zoo").mkdir()
    models, labels = shifted_mlps(30)
    models[1] = models[0]
    for index, model in enumerate(models):
        torch.save(model.state_dict(), folder / f"zoo/{index}.pt")
    rows = [f"{index}.pt,{label},{index // 2}" for index, label in enumerate(labels[:-1])]
    (folder / "labels.csv").write_text("\n".join(["file,shift,group", *rows, "gone.pt,1,99"]))
    return Project(folder, DOCUMENT)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    project = write_zoo(tmp_path_factory.mktemp("folder"))
    project.first_output = project.run().out
    return project


def test_what_does_not_match_is_reported_by_name(fitted):
    for remark in (
        "without a file (1): gone.pt",
        "without a label (1): 29.pt",
        "checkpoints (1): 0.pt = 1.pt",
    ):
        assert remark in fitted.first_output
    assert "benchmark" not in fitted.first_output
    assert (
        pl.read_parquet(fitted.status()["labels"])
        .group_by("group")
        .agg(pl.col("split").n_unique())["split"]
        .max()
        == 1
    )


def test_a_folder_zoos_fits_are_tracked(fitted):
    _, runs = mlflow_runs(f"sqlite:///{fitted.root}/mlflow.db")
    assert [run.info.status for run in runs] == ["FINISHED"] * 3


def test_a_copied_predictor_gives_the_predictions_of_the_train_stage(fitted, tmp_path):
    predictors = fitted.status()["predictors"]
    assert [(predictor["method"], predictor["seed"]) for predictor in predictors] == [
        (name, 0) for name in DOCUMENT["methods"]
    ]
    for predictor in predictors:
        copy = shutil.copytree(predictor["path"], tmp_path / predictor["method"])
        hiddenprobe("predict", copy, fitted.folder / "zoo", "--output", tmp_path / "out.csv")
        scores = pl.read_csv(tmp_path / "out.csv").with_columns(
            model_id=pl.col("file").str.extract("([^/]+)$")
        )
        joined = fitted.predicted_by(predictor["method"]).join(scores, "model_id")
        assert len(joined) >= 4
        np.testing.assert_allclose(joined["prediction_right"], joined["prediction"], atol=1e-5)


def test_actors_score_a_folder_and_a_zoo_table_as_one_process_does(cluster, fitted, tmp_path):
    torch.save(mlp(4, 8, 2).state_dict(), mismatched := tmp_path / "odd.pt")
    common = [
        fitted.status()["predictors"][0]["path"],
        fitted.paths()["ingest"],
        fitted.folder / "zoo",
        mismatched,
        "--set=ignore=absent",
    ]
    for name, flags in {"here": [], "there": ["--distributed"]}.items():
        result = hiddenprobe(
            "predict", *common, "--embeddings", f"--output={tmp_path}/{name}.parquet", *flags, expect=2
        )
        assert "odd.pt has input_shape" in result.err
        assert "'absent' in 'ignore' matches no tensor (30)" in result.err
    local, distributed = (pl.read_parquet(tmp_path / f"{name}.parquet") for name in ("here", "there"))
    assert local["file"].to_list() == distributed["file"].to_list()
    assert len(distributed) == 30 + 30
    for column in ("prediction", "embedding"):
        np.testing.assert_allclose(distributed[column].to_list(), local[column].to_list(), atol=1e-5)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["here.parquet", "odd.pt", "there.parquet"]


def test_a_changed_checkpoint_makes_everything_stale_and_a_resaved_table_nothing(fitted, tmp_path):
    project = fitted.copy_to(tmp_path)
    shutil.copytree(fitted.folder / "zoo", tmp_path / "zoo")
    text = (fitted.folder / "labels.csv").read_text()
    (tmp_path / "labels.csv").write_text(text.replace(",", ";").replace("\n", "\r\n"))
    assert not project.not_done()
    torch.save(mlp(3, 8, 6, 2).state_dict(), tmp_path / "zoo/5.pt")
    assert project.rows()["ingest"]["reason"].startswith("zoo.source changed")
    assert {row["state"] for row in project.rows().values()} == {"stale"}


def test_an_unusable_checkpoint_stops_the_run_unless_a_fraction_may_be_left_out(tmp_path):
    project = write_zoo(tmp_path)
    torch.save(ResNet().state_dict(), tmp_path / "zoo/7.pt")
    assert "7.pt: wrong tensors: there is no place for" in project.run(expect=2).err
    assert "Rejected (1): 7.pt" in project.run("zoo.max_rejected=0.1", "--until=ingest").out
    torch.save(mlp(4, 8, 2).state_dict(), tmp_path / "zoo/7.pt")
    assert "7.pt has inputs of shape [4] and 2 outputs, where most have" in project.run(expect=2).err
