"""The whole pipeline on real Ray, real MLflow and real files."""

import re
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
import torch
from scipy.stats import kendalltau, sem

from hiddenprobe.networks.registry import parse_architecture
from tests.support import plain
from tests.support.commands import TINY
from tests.support.pages import sections_of


def test_status_lists_exactly_the_committed_files(ran_on_ray):
    rows = ran_on_ray.status()["stages"]
    assert [row["name"] for row in rows] == ["build", "pad", "probes", "trace", *["train"] * 8, "report"]
    assert {(row["method"], row["seed"]) for row in rows[4:-1]} == {
        (method, seed) for method in TINY["methods"] for seed in (0, 1)
    }
    for row in rows:
        assert row["state"] == "done"
        assert set(row["files"]) == {str(file) for file in Path(row["path"]).rglob("*") if file.is_file()}
    assert not list(ran_on_ray.root.glob("*/*/work*"))


def test_the_trace_dataset_is_each_network_once_as_a_plain_module_runs_it(ran_on_ray):
    zoo, traces = ran_on_ray.table("build"), ran_on_ray.table("trace")
    probes = torch.tensor(safetensors.numpy.load_file(ran_on_ray.rows()["probes"]["files"][0])["input"])
    assert zoo.group_by("group").agg(pl.col("split").n_unique())["split"].max() == 1
    rows = zoo.join(traces, on=["model_id", "split", "label"], validate="1:1").to_dicts()
    assert len(rows) == len(traces) == 32
    for row in rows:
        module = plain.PlainCnn(parse_architecture(row["architecture"])).load_flat(np.float32(row["weights"]))
        output, hidden = module(probes)
        np.testing.assert_allclose(row["output"], output.detach().flatten(), atol=1e-4)
        np.testing.assert_allclose(
            np.frombuffer(row["hidden"], row["hidden_dtype"]),
            plain.moments(hidden).detach().flatten(),
            rtol=1e-3,
            atol=1e-4,
        )
    assert ran_on_ray.summary("trace")["estimated_bytes"] == sum(
        4 * len(row["output"]) + len(row["hidden"]) for row in rows
    )


def test_reported_scores_follow_from_the_stored_predictions(ran_on_ray):
    results = ran_on_ray.table("report").filter(split="test", metric="kendall_tau")
    tested = ran_on_ray.table("build").filter(split="test").select("model_id", truth="label")
    for method in TINY["methods"]:
        taus = []
        for seed in TINY["seeds"]:
            rows = tested.join(ran_on_ray.table(f"train {method} seed {seed}"), on="model_id", validate="1:1")
            taus.append(kendalltau(rows["truth"], rows["prediction"]).statistic)
            assert len(rows) == len(tested)
            assert results.filter(method=method, seed=seed)["value"].item() == pytest.approx(taus[-1])
        cell = f"{np.mean(taus):.3f} ± {sem(taus):.3f}"
        assert re.search(rf"{method} +\w+ +2 +{cell}", ran_on_ray.first_output)
        assert cell in Path(ran_on_ray.paths()["report"], "results.md").read_text()


def test_differences_are_of_means_over_seeds_and_shown_with_their_intervals(ran_on_ray):
    taus = ran_on_ray.table("report").filter(split="test", metric="kendall_tau")
    means, folder = (
        dict(taus.group_by("method").agg(pl.mean("value")).rows()),
        Path(ran_on_ray.paths()["report"]),
    )
    rows = pl.read_parquet(folder / "differences.parquet").to_dicts()
    assert [(row["method"], row["other"]) for row in rows] == list(combinations(TINY["methods"], 2))
    for row in rows:
        assert row["difference"] == pytest.approx(means[row["method"]] - means[row["other"]])
        assert row["groups"] == ran_on_ray.table("build").filter(split="test")["group"].n_unique()
        assert row["low"] <= row["difference"] + 1e-9 <= row["high"] + 2e-9
    cell = "{low:+.3f} to {high:+.3f}".format(**rows[0])
    assert all(cell in (folder / name).read_text() for name in ("results.md", "report.html"))


def test_the_page_holds_its_figures_and_says_the_zoo_was_built_here(ran_on_ray):
    page = Path(ran_on_ray.paths()["report"], "report.html").read_text()
    sections = sections_of(Path(ran_on_ray.paths()["report"], "report.html"))
    assert {heading: plots for heading, (plots, _) in sections.items() if plots} == {
        "Scores": 1,
        "Predicted against true": 4,
        "Learning curves": 2,
        "Score against cost": 2,
        "Probes": 3,
        "Time per stage": 1,
    }
    assert not re.search(r'(src|href)="(?!data:)', page)
    assert "was trained here" in page


def test_an_experiments_name_stays_text(finished):
    finished.file = finished.file.rename(finished.folder / "<b>[red]$_$.yaml")
    finished.run("seeds=[0]", "methods={statnn: {size: small}}")
    folder = Path(finished.paths("seeds=[0]", "methods={statnn: {size: small}}")["report"])
    assert "<h1>&lt;b&gt;[red]$_$</h1>" in (folder / "report.html").read_text()
    assert (folder / "results.md").read_text().startswith(r"# \<b\>\[red\]$\_$")


def test_mlflow_has_settings_curves_scores_and_a_predictor_that_runs(ran_on_ray, monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{ran_on_ray.root}/mlflow.db")
    client = mlflow.MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("tiny").experiment_id])
    assert len(runs) == 8
    zoo = ran_on_ray.table("build").select("model_id", "architecture", "weights")
    for run in runs:
        title = f"train {run.info.run_name}"
        assert run.info.status == "FINISHED"
        assert {"epochs": "3", "zoo.runs": "16"}.items() <= run.data.params.items()
        steps = [point.step for point in client.get_metric_history(run.info.run_id, "train_loss")]
        assert steps == ([1] if "hiddenprobe" in title else [3, 6, 9])  # a kernel head takes none
        assert (
            run.data.metrics["test_kendall_tau"] == ran_on_ray.summary(title)["scores"]["test"]["kendall_tau"]
        )
        if run.data.params["seed"] == "0":
            rows = ran_on_ray.table(title).join(zoo, on="model_id")
            model = mlflow.pyfunc.load_model(run.data.tags["hiddenprobe.model"])
            np.testing.assert_allclose(model.predict(rows.to_pandas()), rows["prediction"], atol=1e-6)


def test_a_failed_fit_exits_1_and_the_others_are_kept(finished):
    flags = ["seeds=[7]", "methods={statnn: {size: small, lr: 1e30}, probegen: {size: small}}"]
    error = finished.run(*flags, expect=1).err
    assert "train statnn seed 7 failed: training diverged" in error
    assert "Traceback" not in error
    states = {title: row["state"] for title, row in finished.rows(*flags).items()}
    assert (states["train statnn seed 7"], states["train probegen seed 7"]) == ("failed", "done")


def test_a_learned_bank_is_the_probes_of_a_joint_fit(finished):
    flags = [
        "probes={kind: learned, count: 4, epochs: 3}",
        "train={epochs: 3}",
        "seeds=[0]",
        "methods={hiddenprobe: {size: small, head: neural}}",
    ]
    finished.run("--until", "probes", *flags)
    finished.run("--only", "train", *flags)
    paths = finished.paths(*flags)
    bank, fitted = (
        Path(paths[title], "probes.safetensors") for title in ("probes", "train hiddenprobe seed 0")
    )
    assert bank.read_bytes() == fitted.read_bytes()


def test_built_runs_that_diverge_are_named(project):
    zoo = "zoo={name: build-small-cnn, runs: 8, steps: 5, lr: [0.001, 1.0e+8]}"
    out = project.run("--until=build", zoo).out
    kept = {int(group.removeprefix("run")) for group in project.table("build", zoo)["group"]}
    diverged = sorted(set(range(8)) - kept)
    assert 0 < len(diverged) < 8
    assert f"diverged ({len(diverged)}): {', '.join(map(str, diverged))}." in out
