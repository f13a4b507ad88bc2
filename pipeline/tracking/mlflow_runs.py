"""Write runs to MLflow. Every call can be repeated: a run is found again by its tag."""

import json
import os
import re
import tempfile
import time
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import hiddenprobe
from hiddenprobe.core.keys import digest
from hiddenprobe.core.root_layout import DESCRIPTION
from hiddenprobe.core.storage import Location
from hiddenprobe.zoo.info import ZooInfo
from pipeline.environment import environment
from stages.jobs.files import Artifact

ID_TAG = "hiddenprobe.id"
# MLflow would otherwise report usage, fetch a catalogue, and retry a dead server for minutes.
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_CONFIGURE_LOGGING": "false",  # so that its log joins the run's
}
MODEL_NEEDS = ("torch", "numpy", "pyarrow", "pydantic", "pyyaml", "safetensors")


def import_mlflow() -> Any:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    import mlflow
    import mlflow.pyfunc

    return mlflow


def create_database(file: Path) -> None:
    """Make a new SQLite store whole or not at all. MLflow can never open one that was left half made."""
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".mlflow-") as folder:
        import_mlflow().MlflowClient(f"sqlite:///{folder}/new.db").search_experiments()
        Location.of(file).write(Path(folder, "new.db").read_bytes())


def _metric_name(name: str) -> str:
    """Return "metric/target" in the characters that MLflow allows. A hash keeps changed names apart."""
    metric, slash, target = name.partition("/")
    allowed = re.sub(r"[^\w -]", "_", target)[:150]
    return metric + slash + (target if allowed == target else f"{allowed}-{digest(target)[:6]}")


class TrackedZoo(NamedTuple):
    """The zoo table that a run was made from."""

    name: str
    digest: str
    uri: str


class MlflowRuns:
    """The runs of one MLflow experiment. It remembers what they hold, so that nothing is sent twice."""

    def __init__(self, uri: str, experiment: str, artifacts: Path | None) -> None:
        mlflow = import_mlflow()
        self.uri = uri
        self.ids: dict[str, str] = {}  # by identity; the next two are by run id
        self.points: dict[str, set[tuple[str, int]]] = {}
        self.statuses: dict[str, str] = {}
        self.client = mlflow.MlflowClient(uri)
        existing = self.client.get_experiment_by_name(experiment)
        if existing and existing.lifecycle_stage == "deleted":
            self.client.restore_experiment(existing.experiment_id)
        location = artifacts.as_uri() if artifacts else None
        self.experiment_id = (
            existing.experiment_id if existing else self.client.create_experiment(experiment, location)
        )

    def open(
        self, identity: str, name: str, params: Mapping[str, Any], zoo: TrackedZoo, parent: str | None = None
    ) -> str:
        """Return the id of the run with this identity, which is made if there is none."""
        from mlflow.entities import Dataset, DatasetInput, InputTag

        if identity not in self.ids:
            query = f"tags.`{ID_TAG}` = '{identity}'"
            matches = self.client.search_runs([self.experiment_id], query, max_results=1)
            tags = {ID_TAG: identity} | ({"mlflow.parentRunId": parent} if parent else {})
            if matches:
                run = matches[0]
            else:
                run = self.client.create_run(self.experiment_id, tags=tags, run_name=name)
            run_id = run.info.run_id
            self.points[run_id] = {
                (metric, point.step)
                for metric in run.data.metrics
                for point in self.client.get_metric_history(run_id, metric)
            }
            self.statuses[run_id] = run.info.status
            missing = {key: value for key, value in params.items() if key not in run.data.params}
            self.add_params(run_id, missing)
            if not (run.inputs and run.inputs.dataset_inputs):
                scheme = zoo.uri.partition("://")[0] if "://" in zoo.uri else "local"
                dataset = Dataset(zoo.name, zoo.digest, scheme, json.dumps({"uri": zoo.uri}))
                context = InputTag("mlflow.data.context", "training")
                self.client.log_inputs(run_id, [DatasetInput(dataset, [context])])
            self.ids[identity] = run_id
        return self.ids[identity]

    def add_params(self, run_id: str, params: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        if params:
            shortened = [Param(key, str(value)[:6000]) for key, value in params.items()]
            self.client.log_batch(run_id, params=shortened)

    def log(self, run_id: str, rows: Sequence[Mapping[str, Any]]) -> None:
        """Add the points of `rows` that the run lacks."""
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        points = [
            Metric(_metric_name(name), value, now, row["step"])
            for row in rows
            for name, value in row.items()
            if name != "step" and value is not None
        ]
        points = [point for point in points if (point.key, point.step) not in self.points[run_id]]
        if points:
            self.client.log_batch(run_id, metrics=points)
            self.points[run_id] |= {(point.key, point.step) for point in points}

    def log_predictor(self, run_id: str, artifact: Artifact) -> None:
        import mlflow
        import mlflow.pyfunc

        if "hiddenprobe.model" in self.client.get_run(run_id).data.tags:
            return
        zoo = ZooInfo(**(artifact.folder / "predictor" / DESCRIPTION).read_json()["zoo"])
        needs = [*MODEL_NEEDS, *zoo.family.requirements]
        requirements = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in needs]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "predictor")
            folder.mkdir()
            for file in artifact.locations("predictor/"):
                (folder / file.name).write_bytes(file.read())
            # Logging a model has no form that takes a client.
            with environment({"MLFLOW_TRACKING_URI": self.uri}), mlflow.start_run(run_id):
                mlflow.log_artifacts(str(folder), "predictor")
                model = mlflow.pyfunc.log_model(
                    name="model",
                    loader_module="hiddenprobe.training.pyfunc",
                    data_path=str(folder),
                    # The library travels with the model, since no package index has it.
                    code_paths=list(hiddenprobe.__path__),
                    pip_requirements=requirements,
                )
                mlflow.set_tag("hiddenprobe.model", model.model_uri)

    def close(self, run_id: str, status: str, failure: str | None = None) -> None:
        if self.statuses[run_id] != status:
            if failure:
                self.client.set_tag(run_id, "hiddenprobe.failure", failure[:4000])
            self.client.set_terminated(run_id, status)
            self.statuses[run_id] = status
