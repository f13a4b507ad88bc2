"""Write runs to MLflow. Every call can be repeated: a run is found again by its tag."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import hiddenprobe
from pipeline.environment import environment
from stages.support.files import Artifact

ID_TAG = "hiddenprobe.id"
# MLflow would otherwise report usage, fetch a catalogue, and retry a dead server for minutes.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
MODEL_NEEDS = ("torch", "numpy", "pyarrow", "pydantic", "safetensors")


class Runs:
    def __init__(self, uri: str, experiment: str, artifacts: Path | None) -> None:
        for name, value in ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        import mlflow

        self.uri = uri
        self.client = mlflow.MlflowClient(uri)
        found = self.client.get_experiment_by_name(experiment)
        if found and found.lifecycle_stage == "deleted":
            self.client.restore_experiment(found.experiment_id)
        location = artifacts.as_uri() if artifacts else None
        self.experiment_id = (
            found.experiment_id if found else self.client.create_experiment(experiment, location)
        )

    def open(self, identity: str, name: str, params: Mapping[str, Any], tags: Mapping[str, str]) -> str:
        from mlflow.entities import Param

        found = self.client.search_runs(
            [self.experiment_id], f"tags.`{ID_TAG}` = '{identity}'", max_results=1
        )
        run = (
            found[0]
            if found
            else self.client.create_run(self.experiment_id, tags={**tags, ID_TAG: identity}, run_name=name)
        )
        missing = [Param(key, str(value)) for key, value in params.items() if key not in run.data.params]
        if missing:
            self.client.log_batch(run.info.run_id, params=missing)
        return str(run.info.run_id)

    def log(
        self, run: str, rows: Sequence[Mapping[str, Any]], known: set[tuple[str, int]] | None
    ) -> set[tuple[str, int]]:
        """Add the points of `rows` that the run lacks, and return all that it then has, as (metric, step)."""
        from mlflow.entities import Metric

        if known is None:
            names = self.client.get_run(run).data.metrics
            known = {
                (name, point.step) for name in names for point in self.client.get_metric_history(run, name)
            }
        now = int(time.time() * 1000)
        points = [
            Metric(name, value, now, row["step"])
            for row in rows
            for name, value in row.items()
            if name != "step" and value is not None and (name, row["step"]) not in known
        ]
        if points:
            self.client.log_batch(run, metrics=points)
        return known | {(point.key, point.step) for point in points}

    def log_predictor(self, run: str, artifact: Artifact) -> None:
        import mlflow
        import mlflow.pyfunc

        if "hiddenprobe.model" in self.client.get_run(run).data.tags:
            return
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "predictor")
            folder.mkdir()
            for file in artifact.starting("predictor/"):
                (folder / file.name).write_bytes(file.read())
            # Logging a model has no form that takes a client.
            with environment({"MLFLOW_TRACKING_URI": self.uri}), mlflow.start_run(run):
                mlflow.log_artifacts(str(folder), "predictor")
                model = mlflow.pyfunc.log_model(
                    name="model",
                    loader_module="hiddenprobe.training.pyfunc",
                    data_path=str(folder),
                    # The library travels with the model, since no package index has it.
                    code_paths=list(hiddenprobe.__path__),
                    pip_requirements=[
                        f"{name}=={metadata.version(name).partition('+')[0]}" for name in MODEL_NEEDS
                    ],
                )
                mlflow.set_tag("hiddenprobe.model", model.model_uri)

    def close(self, run: str, failure: str | None = None) -> None:
        if failure:
            self.client.set_tag(run, "hiddenprobe.failure", failure[:4000])
        self.client.set_terminated(run, "FAILED" if failure else "FINISHED")
