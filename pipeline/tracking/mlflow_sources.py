"""`mlflow://EXPERIMENT` as a folder of runs. Only the driver asks MLflow; workers read from its storage."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from hiddenprobe.core.buckets import is_in_bucket
from hiddenprobe.core.errors import InputError, describe_error, unknown
from hiddenprobe.core.keys import digest
from hiddenprobe.core.storage import Location
from hiddenprobe.io.places import Place
from hiddenprobe.io.runs.mlflow_runs import RECORD
from pipeline.tracking.mlflow_runs import ID_TAG, import_mlflow


def fill_outline(experiment: str, place: Place) -> None:
    """Give the outline a folder for each run, with its `artifacts`, its `models` and its record."""
    if not os.environ.get("MLFLOW_TRACKING_URI") and not any(map(os.path.exists, ("mlflow.db", "mlruns"))):
        raise InputError(f"{place.address}: set MLFLOW_TRACKING_URI to the store that has this experiment.")
    mlflow = import_mlflow()
    try:
        client = mlflow.MlflowClient(os.environ.get("MLFLOW_TRACKING_URI"))
        runs = _runs_of(client, experiment.rstrip("/"), place.address)
        folders = {place.top / _folder_name(run.info.run_name, run.info.run_id): run for run in runs}
        _remove_all_but(place.top, set(folders))
        for folder, run in folders.items():
            _add_run(client, run, folder, place)
    except mlflow.exceptions.MlflowException as error:
        raise InputError(f"{place.address}: MLflow cannot be read ({describe_error(error)}).") from None


def _runs_of(client: Any, name: str, address: str) -> list[Any]:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        names = [each.name for each in client.search_experiments()]
        raise InputError(f"{address}: {unknown('experiment', name, names)}")
    runs = page = client.search_runs([experiment.experiment_id])
    while page.token:
        page = client.search_runs([experiment.experiment_id], page_token=page.token)
        runs = [*runs, *page]
    return [run for run in runs if ID_TAG not in run.data.tags]  # and not our own fits


def _add_run(client: Any, run: Any, folder: Path, place: Place) -> None:
    run_id, models = run.info.run_id, {}
    (folder / "models").mkdir(parents=True, exist_ok=True)
    _mount(run.info.artifact_uri, folder / "artifacts", place, is_final=bool(run.info.end_time))
    for output in run.outputs.model_outputs if run.outputs else ():
        model = client.get_logged_model(output.model_id)
        name = _folder_name(model.name, output.model_id.removeprefix("m-"))
        # MLflow also links what had been logged at the model's step, which is 0 if nobody gave one.
        own = [each for each in model.metrics or () if each.timestamp >= model.creation_timestamp]
        latest = {each.key: each.value for each in sorted(own, key=lambda each: each.timestamp)}
        models[name] = {"step": output.step, "metrics": latest}
        _mount(model.artifact_location, folder / "models" / name, place, is_final=model.status == "READY")
    _remove_all_but(folder / "models", {folder / "models" / name for name in models})
    metrics = {}
    for key in run.data.metrics:
        points = sorted(client.get_metric_history(run_id, key), key=lambda point: point.timestamp)
        # One that was logged again and again without a step has no value that is known to be a step's.
        is_stepless = len(points) > 1 and not any(point.step for point in points)
        metrics[key] = {} if is_stepless else {point.step: point.value for point in points}
    record = {"params": run.data.params, "metrics": metrics, "models": models}
    (folder / RECORD).write_text(json.dumps(record | {"has_finished": run.info.status == "FINISHED"}))


def _mount(uri: str, folder: Path, place: Place, is_final: bool) -> None:
    """Make `folder` stand for these artifacts. Only those that MLflow serves itself are downloaded."""
    address = urlparse(uri)
    if is_in_bucket(uri):
        folder.mkdir(exist_ok=True)
        place.outline(Location.of(uri), folder)
    elif address.scheme in ("", "file"):
        folder.unlink(missing_ok=True)
        if os.path.isdir(target := unquote(address.path) if address.scheme else uri):
            folder.symlink_to(os.path.abspath(target))
    elif not (done := place.top.with_name(f"fetched-{digest(uri)}")).exists() or not folder.exists():
        folder.mkdir(exist_ok=True)
        import_mlflow().artifacts.download_artifacts(uri, dst_path=str(folder))
        if is_final:
            done.touch()


def _folder_name(name: str | None, identifier: str) -> str:
    return re.sub(r"[^\w=-]+", "_", name or "run")[:80] + f".{identifier[:8]}"


def _remove_all_but(folder: Path, kept: set[Path]) -> None:
    for path in set(folder.iterdir()) - kept:
        if path.is_symlink():
            path.unlink()
        else:
            shutil.rmtree(path)
