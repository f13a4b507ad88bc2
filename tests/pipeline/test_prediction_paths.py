"""One predictor gives the same numbers in the train stage, from `predict`, in Python and through MLflow."""

import numpy as np
import polars as pl
import torch
from torch import nn

from hiddenprobe import load_predictor
from tests.support.commands import Project, hiddenprobe, mlflow_runs

ARCHITECTURE = {"family": "cnn", "activation": "relu", "stride": 2, "padding": 0, "input_shape": [1, 9, 9]}
DOCUMENT = {
    # ProbeGen's code pads these convolutions, so a path that forgot the zoo's forward pass would show.
    "zoo": {
        "name": "folder",
        "source": "zoo",
        "labels": "labels.csv",
        "target": "time",
        "forward": "probegen",
        "architecture": ARCHITECTURE,
    },
    "probes": {"count": 4},
    "methods": {name: {"size": "small"} for name in ("hiddenprobe", "hiddenprobe-cached", "statnn")},
    "train": {"epochs": 4, "lr": 0.01},
    "resources": {"train": {"parallel": 1}, "trace": {"parallel": 1}},
}


def test_every_prediction_path_gives_the_train_stages_numbers(tmp_path, monkeypatch):
    import mlflow

    (tmp_path / "zoo").mkdir()
    torch.manual_seed(0)
    rows = ["file,time"]
    for number in range(20):
        model = nn.Sequential(nn.Conv2d(1, 3, 3), nn.Conv2d(3, 4, 3), nn.Linear(4, 2))
        torch.save(model.state_dict(), tmp_path / f"zoo/{number}.pt")
        rows.append(f"{number}.pt,{1.7e9 + 2.5 * number}")  # float32 could not tell these apart
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    project = Project(tmp_path, DOCUMENT)
    project.run()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{project.root}/mlflow.db")
    models = {run.data.params["method"]: run.data.tags["hiddenprobe.model"] for run in mlflow_runs(None)[1]}

    for fit in project.status()["predictors"]:
        expected = project.predicted_by(fit["method"])
        files = [tmp_path / "zoo" / name for name in expected["model_id"]]
        table = expected.select("model_id").join(project.table("ingest"), "model_id", maintain_order="left")
        hiddenprobe("predict", fit["path"], *files, "--output", tmp_path / "scores.csv")
        by_path = {
            "predict": pl.read_csv(tmp_path / "scores.csv")["prediction"],
            "Python": load_predictor(fit["path"]).predict(files).values,
            "MLflow": mlflow.pyfunc.load_model(models[fit["method"]]).predict(table.to_pandas()),
        }
        assert expected["prediction"].n_unique() == len(files) >= 3
        for path, predictions in by_path.items():
            np.testing.assert_allclose(predictions, expected["prediction"], rtol=0, atol=1e-3, err_msg=path)
