"""A release's root is still done, and all that it holds opens."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

from hiddenprobe import load_traces as load_traces_dataset
from hiddenprobe import load_zoo
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.spec import resolve_method
from hiddenprobe.predictor import saved
from hiddenprobe.probes import fixed
from hiddenprobe.training import trainer
from hiddenprobe.training.loading import load_networks, load_traces
from hiddenprobe.zoo.info import ZooInfo
from tests.golden.record import EXPERIMENTS
from tests.golden.test_predictors import assert_same_curve
from tests.support.commands import hiddenprobe

CPU = torch.device("cpu")
OWN_CODE = ["--factory=golden_code:make", "--method=golden_code:Mean"]


def status(experiment):
    return json.loads(hiddenprobe("status", f"{experiment}.yaml", "--json").out)


def folders(experiment):
    return {row["title"]: Path(row["path"]) for row in status(experiment)["stages"]}


def files(folder, split):
    return [Location.of(file) for file in sorted(folder.glob(f"{split}-*"))]


def test_every_stage_is_still_done(old_project):
    rows = [row for experiment in EXPERIMENTS for row in status(experiment)["stages"]]
    assert [(row["title"], row["reason"]) for row in rows if row["state"] != "done"] == []
    assert {row["name"] for row in rows} == {
        *("fetch", "ingest", "build", "pad", "probes", "trace", "sweep", "train", "transfer", "report")
    }


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_each_predictor_gives_its_fits_predictions_from_the_zoo_table(old_project, experiment):
    paths = folders(experiment)
    zoo, flags = paths.get("ingest") or paths["build"], OWN_CODE if experiment == "module" else []
    predictors = status(experiment)["predictors"]
    assert predictors
    for predictor in predictors:
        hiddenprobe("predict", predictor["path"], zoo, "--output=again.parquet", *flags)
        expected = pl.read_parquet(Path(predictor["path"]).with_name("predictions.parquet"))
        scores = expected.select(file="model_id").join(
            pl.read_parquet("again.parquet"), "file", maintain_order="left"
        )
        if (probabilities := scores.select("^probability_.*$")).width:
            np.testing.assert_allclose(probabilities, expected["probabilities"].to_list(), atol=1e-4)
        else:
            np.testing.assert_allclose(scores["prediction"], expected["prediction"], atol=1e-4)


@pytest.mark.parametrize("name", ["hiddenprobe", "hiddenprobe-cached", "statnn"])
def test_a_fit_on_the_stored_tables_and_traces_follows_the_stored_curve(old_project, name):
    paths = folders("built")
    fit = paths[f"train {name} seed 0"]
    settings = json.loads((fit / "predictor/predictor.json").read_text())["settings"]
    method = resolve_method(name, settings, first_defaults=True)
    zoo = ZooInfo(**json.loads((paths["pad"].parent / "manifest.json").read_text())["summary"]["zoo"])
    if capture := method.cached_capture:
        bank = fixed.from_bytes((paths["probes"] / "probes.safetensors").read_bytes())
        train, val = (load_traces(files(paths["trace"], split), capture, CPU) for split in ("train", "val"))
    else:
        bank = None
        train, val = (load_networks(files(paths["pad"], split), CPU) for split in ("train", "val"))
    history = trainer.fit(trainer.new_predictor(method, zoo, bank, 0), train, val, 0)
    assert_same_curve(history.curve, json.loads((fit / "curve.json").read_text())["curve"])
    expected = pl.read_parquet(fit / "predictions.parquet").filter(split="val")["prediction"]
    predictions = trainer.predict(saved.load(Location.of(fit / "predictor")), val)
    np.testing.assert_allclose(predictions, expected, atol=1e-5)


def test_the_report_is_remade_from_the_stored_fits_with_the_same_numbers(old_project):
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{old_project}/runs/mlflow.db")
    experiment = [client.get_experiment_by_name("built").experiment_id]
    before, runs = folders("built")["report"], {run.info.run_id for run in client.search_runs(experiment)}
    out = hiddenprobe("run", "built.yaml", "--from=transfer", "--dry-run").out
    assert "Nothing to do" in out
    hiddenprobe("run", "built.yaml", "--only=report", "--force")
    after = folders("built")["report"]
    assert after != before
    for name in ("results.parquet", "differences.parquet"):
        assert_frame_equal(pl.read_parquet(after / name), pl.read_parquet(before / name))

    # The store has moved, so every result is sent again, and each finds its run.
    out = hiddenprobe("run", "built.yaml").out
    assert "Nothing to do" in out
    assert "MLflow at" not in out
    assert {run.info.run_id for run in client.search_runs(experiment)} == runs
    assert len(runs) == 3 + 1 + 4


def test_the_mlflow_models_give_the_fits_predictions(old_project, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{old_project}/runs/mlflow.db")
    paths, runs = folders("built"), mlflow.search_runs(experiment_names=["built"])
    models = dict(zip(runs["tags.mlflow.runName"], runs["tags.hiddenprobe.model"], strict=True))
    val = pl.read_parquet(paths["build"] / "zoo-*.parquet").sort("model_id")
    for name in ("hiddenprobe", "hiddenprobe-cached", "statnn"):
        expected = pl.read_parquet(paths[f"train {name} seed 0"] / "predictions.parquet").sort("model_id")
        rows = val.filter(pl.col("model_id").is_in(expected["model_id"].to_list()))
        predictions = mlflow.pyfunc.load_model(models[f"{name} seed 0"]).predict(rows.to_pandas())
        np.testing.assert_allclose(predictions, expected["prediction"], atol=1e-4)


def test_gc_knows_the_root_and_takes_only_what_was_abandoned(old_project):
    out = hiddenprobe("gc", "--delete").out
    assert (out.count("superseded attempt"), out.count("scratch of a killed run")) == (1, 1)
    assert not list(Path("runs/scratch").iterdir())
    assert {row["state"] for name in EXPERIMENTS for row in status(name)["stages"]} == {"done"}


def test_a_table_of_scores_is_known_as_one_and_is_written_again(old_project):
    expected = pl.read_csv("scores.csv")
    hiddenprobe("predict", status("folder")["predictors"][0]["path"], "mlps", "--output=scores.csv")
    assert_frame_equal(pl.read_csv("scores.csv"), expected, abs_tol=1e-4)


def test_its_tables_and_traces_open_as_datasets(old_project):
    stored = pl.read_parquet(folders("built")["trace"] / "test-*.parquet").sort("model_id").row(0, named=True)
    item = load_traces_dataset("built.yaml", split="test")[0]
    assert (item["model_id"], item["label"]) == (stored["model_id"], stored["label"])
    expected = np.reshape(stored["hidden"], stored["hidden_shape"])
    np.testing.assert_array_equal(item["hidden"][: len(expected)], expected)
    zoo = pl.read_parquet(folders("built")["build"] / "zoo-*.parquet").sort("model_id")
    for item, weights in zip(load_zoo("built"), zoo["weights"], strict=True):
        np.testing.assert_array_equal(torch.cat([*map(torch.flatten, item["state_dict"].values())]), weights)


def test_an_experiment_keeps_its_defaults_until_it_is_given_others(old_project):
    def heads():
        fits = [Path(predictor["path"], "predictor.json") for predictor in status("folder")["predictors"]]
        return {json.loads(fit.read_text())["settings"].get("head") for fit in fits}

    assert "--set defaults=2" in hiddenprobe("run", "folder.yaml", "--dry-run").out
    assert heads() == {None}
    hiddenprobe("run", "folder.yaml", "--set=defaults=2", "--executor=inline")
    out = hiddenprobe("run", "folder.yaml", "--dry-run").out
    assert "Nothing to do" in out
    assert "defaults" not in out
    assert heads() <= {"kernel", "neural"}
    assert "Nothing to do" in hiddenprobe("run", "folder.yaml", "--set=defaults=1", "--until=train").out
