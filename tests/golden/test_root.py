"""All that a release's root holds opens, and an upgrade deletes none of it."""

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
from hiddenprobe.predictor import saved
from hiddenprobe.probes import fixed
from hiddenprobe.training import steps, trainer
from hiddenprobe.training.loading import load_networks, load_traces
from tests.golden.releases import RELEASES, describe_items
from tests.golden.test_predictors import assert_same_curve
from tests.support.commands import hiddenprobe, snapshot

CPU = torch.device("cpu")
OWN_CODE = ["--factory=golden_code:make", "--method=golden_code:Mean"]

pytestmark = pytest.mark.slow


def experiments():
    return sorted(file.stem for file in Path().glob("*.yaml"))


def folders(experiment):
    """The folder of each artifact that the experiment's last run left, by its title."""
    record, found = json.loads(Path(f"runs/experiments/{experiment}.json").read_text()), {}
    for title, artifact in record["artifacts"].items():
        manifest = Path("runs", title.split()[0], artifact["key"], "manifest.json")
        found[title] = manifest.parent.absolute() / json.loads(manifest.read_text())["attempt"]
    return found


def files(folder, split):
    return [Location.of(file) for file in sorted(folder.glob(f"{split}-*"))]


def test_each_predictor_gives_its_fits_predictions(old_project):
    for experiment in experiments():
        paths = folders(experiment)
        networks = [paths.get("ingest") or paths["build"], *(OWN_CODE if experiment == "module" else [])]
        if experiment == "adapters":  # its table refers to where they lay
            networks = ["hub/adapters", "--set=base=hub/base"]
        fits = [folder for title, folder in paths.items() if title.startswith("train")]
        assert fits or experiment == "unlabelled"
        for fit in fits:
            hiddenprobe("predict", fit / "predictor", *networks, "--output=again.parquet")
            expected, scores = pl.read_parquet(fit / "predictions.parquet"), pl.read_parquet("again.parquet")
            scores = scores.with_columns(pl.col("file").str.strip_prefix("hub/adapters/"))
            scores = expected.select(file="model_id").join(scores, "file", maintain_order="left")
            has_classes = expected["probabilities"].count()
            numbers = scores.select("^probability_.*$" if has_classes else "^prediction.*$").to_numpy()
            stored = expected["probabilities" if has_classes else "prediction"].to_list()
            np.testing.assert_allclose(numbers, np.reshape(stored, numbers.shape), atol=1e-4)


def test_a_fit_on_the_stored_tables_and_traces_follows_the_stored_curve(old_project):
    paths = folders("built")
    for name in ("hiddenprobe", "hiddenprobe-cached", "statnn"):
        fit = paths[f"train {name} seed 0"]
        stored = saved.load(Location.of(fit / "predictor"))
        method = stored.method.changed({"head": "neural"} if name != "statnn" else {})
        if capture := method.cached_capture:
            bank = fixed.from_bytes((paths["probes"] / "probes.safetensors").read_bytes())
            train, val = (load_traces(files(paths["trace"], name), capture, CPU) for name in ("train", "val"))
        else:
            bank = None
            train, val = (load_networks(files(paths["pad"], split), CPU) for split in ("train", "val"))
        history = trainer.fit(trainer.new_predictor(method, stored.zoo, bank, 0), train, val, 0)
        assert_same_curve(history.curve, json.loads((fit / "curve.json").read_text())["curve"])
        expected = pl.read_parquet(fit / "predictions.parquet").filter(split="val")["prediction"]
        np.testing.assert_allclose(steps.predict(stored, val), expected, atol=1e-5)


def test_a_run_after_an_upgrade_keeps_the_download_and_deletes_nothing(old_project):
    def artifact_files():
        return {path: stamp for path, stamp in snapshot(old_project).items() if "attempt-" in str(path)}

    before, fetched = artifact_files(), folders("published")["fetch"]
    for experiment in ("published", "folder"):
        hiddenprobe("run", f"{experiment}.yaml", "--executor=inline", "--until=train")
    assert folders("published")["fetch"] == fetched
    assert before.items() <= artifact_files().items()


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
    made = [folder for name in experiments() for folder in folders(name).values()]
    out = hiddenprobe("gc", "--delete").out
    assert (out.count("superseded attempt"), out.count("scratch of a killed run")) == (1, 1)
    assert not list(Path("runs/scratch").iterdir())
    assert all(folder.is_dir() for folder in made)


def test_a_table_of_scores_is_known_as_one_and_is_written_again(old_project):
    expected = pl.read_csv("scores.csv")
    fit = next(folder for title, folder in folders("folder").items() if title.startswith("train"))
    hiddenprobe("predict", fit / "predictor", "mlps", "--output=scores.csv")
    assert_frame_equal(pl.read_csv("scores.csv"), expected, abs_tol=1e-4)


def test_its_tables_and_traces_open_as_datasets(old_project):
    stored = pl.read_parquet(folders("built")["trace"] / "test-*.parquet").sort("model_id").row(0, named=True)
    item = load_traces_dataset("built.yaml", split="test")[0]
    assert (item["model_id"], item["label"]) == (stored["model_id"], stored["label"])
    hidden = np.frombuffer(stored["hidden"], "float16") if "hidden_dtype" in stored else stored["hidden"]
    expected = np.reshape(hidden, stored["hidden_shape"])
    np.testing.assert_array_equal(item["hidden"][: len(expected)], expected)
    zoo = pl.read_parquet(folders("built")["build"] / "zoo-*.parquet").sort("model_id")
    for item, weights in zip(load_zoo("built"), zoo["weights"], strict=True):
        np.testing.assert_array_equal(torch.cat([*map(torch.flatten, item["state_dict"].values())]), weights)


@pytest.mark.parametrize("release", RELEASES[1:], indirect=True, ids=lambda folder: folder.name)
def test_load_zoo_gives_the_recorded_items_before_and_after_a_new_run(old_project):
    recorded = json.loads(Path("items.json").read_text())
    del recorded["adapters"]  # its table refers to where they lay
    for name, items in recorded.items():
        assert_frame_equal(pl.DataFrame(describe_items(load_zoo(name))), pl.DataFrame(items))
    for name in ("folder", "module", "relabelled", "several", "multilabel", "unlabelled"):
        hiddenprobe("run", f"{name}.yaml", "--executor=inline", "--until=pad")
        assert_frame_equal(pl.DataFrame(describe_items(load_zoo(name))), pl.DataFrame(recorded[name]))


@pytest.mark.parametrize("release", RELEASES[1:], indirect=True, ids=lambda folder: folder.name)
def test_a_comparison_is_known_as_one_and_is_made_again_with_the_same_numbers(old_project):
    expected = pl.read_parquet("comparison/pairs.parquet")
    hiddenprobe("compare", "mlps", "--set=activation=tanh", "--output=comparison")
    made = pl.read_parquet("comparison/pairs.parquet", columns=expected.columns)
    assert_frame_equal(*(table.sort("file", "other") for table in (made, expected)), abs_tol=1e-4)
