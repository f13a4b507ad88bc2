"""From a folder of training runs to a report, with no script: on a disk, and in MLflow."""

import json
import shutil

import polars as pl
import pytest
import torch
import yaml

from hiddenprobe import load_zoo
from tests.support.commands import hiddenprobe
from tests.support.models import mlp
from tests.support.trainers import checksum_of, trainer_folders


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(trainer_folders(tmp_path))
    return tmp_path


def run(*flags, expect=0):
    return hiddenprobe("run", "mine.yaml", "--executor=inline", *flags, expect=expect)


def inspected(folder, *flags):
    text = hiddenprobe("inspect", folder, *flags).out
    with open("mine.yaml", "w") as file:
        file.write(text)
    return " ".join(text.replace("#", "").split()), yaml.safe_load(text)


def test_the_printed_experiment_runs_though_a_run_was_killed_and_another_diverged(runs):
    killed, diverged = (
        runs / f"lightning/lightning_logs/version_{run}/checkpoints/epoch=2-step=9.ckpt" for run in (0, 1)
    )
    killed.write_bytes(killed.read_bytes()[:900])
    saved = torch.load(diverged)
    saved["state_dict"]["net.0.bias"] += torch.nan
    torch.save(saved, diverged)
    (runs / "lightning/a\nzoo: b.pt").write_text("notes")

    text, experiment = inspected("lightning", "--output=runs.csv")

    assert "13 checkpoints, in 12 runs Layout: Lightning (12)" in text
    assert "val_acc 12 checkpoints" in text
    assert "version_0/checkpoints/epoch=2-step=9.ckpt: corrupt" in text
    assert experiment["zoo"]["target"] == "val_acc"
    assert experiment["zoo"]["architecture"] == {"family": "mlp", "activation": "hparams.activation"}
    assert pl.read_csv("runs.csv")["hparams.width"].count() == 12
    out = run("--set=zoo.max_rejected=0", "--set=zoo.target=checksum").out
    assert "NaN or infinite (1): lightning_logs/version_1/" in out
    assert "report.html" in out
    items = list(load_zoo("mine.yaml"))
    assert len(items) == len({item["group"] for item in items}) == 10
    for item in items:
        assert item["label"] == pytest.approx(checksum_of(runs / "lightning" / item["model_id"]), abs=1e-4)

    stages = json.loads(hiddenprobe("status", "mine.yaml", "--json").out)["stages"]
    assert {row["name"] for row in stages if row["state"] == "done"} == {
        "ingest",
        "pad",
    }  # for another target


@pytest.mark.parametrize(
    ("folder", "needed"), [("tune", "activation: weights do not say"), ("transformers", "for a fit")]
)
def test_too_few_runs_are_compared_and_what_is_needed_is_said(runs, folder, needed):
    assert f"Still needed: {needed}" in inspected(folder)[0]
    assert "report.html" in run("--set=probes.count=8").out


def test_a_wrong_metric_or_hyperparameter_is_named(runs):
    inspected("keras-tuner")
    assert "Did you mean 'val_loss'?" in run("--set=zoo.target=vall_loss", expect=2).err
    assert (
        "Did you mean 'activation'?" in run("--set=zoo.architecture.activation=hparams.activ", expect=2).err
    )


def test_inspect_replaces_only_its_own_table(runs):
    for _ in range(2):
        inspected("tune", "--output=runs.parquet")
    (runs / "runs.csv").write_text("file,group,step,my notes\n")
    assert "did not write it so" in hiddenprobe("inspect", "tune", "--output=runs.csv", expect=2).err


def test_mlflows_artifacts_and_models_get_the_metrics_of_their_own_steps(runs, unbroken, monkeypatch):
    import mlflow

    shutil.copy(unbroken.root / "mlflow.db", runs)  # a new store takes seconds to make
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{runs}/mlflow.db")
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    client = mlflow.MlflowClient()
    experiment = client.create_experiment("sweep", str(runs / "artifacts"))
    for name in ("by name", "final", "model"):
        with mlflow.start_run(experiment_id=experiment, run_name=name):
            mlflow.log_param("activation", "tanh")
            for epoch in range(3):
                model = mlp(3, 4, 2)
                torch.save(
                    model.state_dict(),
                    file := runs / ("model.pt" if name == "final" else f"epoch_{epoch}.pt"),
                )
                if epoch != 1:
                    mlflow.log_metric("checksum", checksum_of(file), step=epoch)
                if name == "by name" or (name, epoch) == ("final", 2):
                    mlflow.log_artifact(file)
            if name == "model":
                mlflow.pytorch.log_model(
                    model, name="net", input_example=torch.ones(2, 3).numpy(), pip_requirements=[]
                )

    _, document = inspected("mlflow://sweep", "--output=runs.csv")

    assert pl.read_csv("runs.csv")["step"].to_list() == [0, 1, 2, 2, 2]
    assert document["zoo"]["architecture"]["activation"] == "hparams.activation"
    run("--set=zoo.target=checksum", "--until=pad")
    items = list(load_zoo("mine.yaml"))
    assert len(items) == 4
    for item in items:
        assert item["label"] == pytest.approx(
            float(sum(map(torch.sum, item["state_dict"].values()))), abs=1e-4
        )
    assert "Did you mean 'sweep'?" in hiddenprobe("inspect", "mlflow://swep", expect=2).err
