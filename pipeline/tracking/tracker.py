"""Forward fits and sweeps to MLflow. The root holds the record, so an outage loses nothing."""

import hashlib
import logging
import os
import re
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hiddenprobe.core.storage import Location
from hiddenprobe.zoo.folder.index import FolderIndex
from pipeline.config.yaml_config import flatten
from pipeline.planning.nodes import Node, with_upstream
from pipeline.store.index import ArtifactIndex
from pipeline.store.lease import lease
from pipeline.store.roots import driver_folder
from pipeline.tracking.mlflow_runs import MlflowRuns, TrackedZoo, create_database, import_mlflow
from stages.jobs.stage import Curve, Trial
from stages.jobs.summaries import FitSummary, SweepSummary
from stages.workers.failures import Failure

logger = logging.getLogger(__name__)
PAUSE_SECONDS = 60  # after a failed call, before the next
TRACKED = ("sweep", "train")
MLFLOW_STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


def destination(uri: str, experiment: str) -> str:
    """Name a store and experiment, for the file that marks an artifact as sent there."""
    return hashlib.sha256(f"{uri} {experiment}".encode()).hexdigest()[:12]


class Tracker:
    def __init__(self, index: ArtifactIndex, experiment: str, log: Callable[[str], None]) -> None:
        self.index, self.experiment, self.log = index, experiment, log
        self.folder = driver_folder(index.root)
        configured_uri = os.environ.get("MLFLOW_TRACKING_URI")
        self.database: Path | None = None if configured_uri else self.folder / "mlflow.db"
        self.uri = configured_uri or f"sqlite:///{self.database}"
        self.shown_uri = re.sub(r"//[^/@]*@", "//", self.uri)  # without any password
        self.is_new_store = self.database is not None and not self.database.exists()
        self.runs: MlflowRuns | None = None
        self.sent: set[Node] = set()
        self.failed_at: float | None = None
        self.thread = ThreadPoolExecutor(1, "tracking")
        self.queued: dict[Hashable, Callable[[MlflowRuns], None]] = {}

    def unsent(self, nodes: Iterable[Node]) -> list[Node]:
        """Return the finished fits and sweeps that this tracking store does not have yet."""

        def lacks(node: Node) -> bool:
            artifact = self.index[node].artifact
            if node.stage.name not in TRACKED or self.index[node].state != "done" or not artifact:
                return False
            if node in self.sent:
                return False
            return self.is_new_store or self._mark(node).read_json() != artifact.commit

        return list(filter(lacks, nodes))

    @contextmanager
    def in_background(self, nodes: Sequence[Node]) -> Iterator[None]:
        """Talk to MLflow on a thread of its own meanwhile. At the end, send all that it lacks of `nodes`."""
        if any(node.stage.name in TRACKED for node in nodes):
            import_mlflow()  # here, since two threads that import the same packages at once can break them
        try:
            yield
        except KeyboardInterrupt:
            self.queued.clear()  # the next run sends it
            raise
        except Exception:
            self._flush(nodes)
            raise
        else:
            self._flush(nodes)
        finally:
            self.thread.shutdown()

    def follow(self, node: Node, work: str, curve: Curve, trial: Trial | None) -> None:
        """Send what is known so far of a running fit, or of one of a sweep's trials."""
        if trial:
            self._enqueue((node, trial.number), lambda runs: self._send_trial(runs, node, work, trial, curve))
        elif node.stage.name == "train":
            self._enqueue((node, "curve"), lambda runs: runs.log(self._open(runs, node, work), curve))

    def failed(self, node: Node, work: str, message: str) -> None:
        if node.stage.name in TRACKED:
            self._enqueue(
                (node, "end"), lambda runs: runs.close(self._open(runs, node, work), "FAILED", message)
            )

    def send(self, node: Node) -> None:
        """Send a fit or a sweep that has just been committed."""
        if self.unsent([node]):
            self._enqueue((node, "end"), partial(self._send, node))

    def _enqueue(self, subject: Hashable, action: Callable[[MlflowRuns], None]) -> None:
        """An action replaces any that still waits for the same `subject`, so a slow store gets no backlog."""
        self.queued[subject] = action
        self.thread.submit(self._attempt_queued, subject)

    def _attempt_queued(self, subject: Hashable) -> None:
        if action := self.queued.pop(subject, None):
            self._attempt(action)

    def _flush(self, nodes: Sequence[Node]) -> None:
        """Wait for the thread, try once more whatever went wrong before, and say what is left."""
        self.thread.shutdown()
        if self.failed_at is not None:
            self.failed_at -= PAUSE_SECONDS
        for node in self.unsent(nodes):
            self._attempt(partial(self._send, node))
        if unsent := self.unsent(nodes):
            self.log(f"MLflow still lacks {len(unsent)} of the results. Run this again to send them.")

    def _send(self, node: Node, runs: MlflowRuns) -> None:
        directory = self.index.directory(node)
        manifest = directory.manifest() or {}
        artifact, work = directory.artifact(manifest), manifest["work"]
        run_id = self._open(runs, node, work)
        if node.stage.name == "sweep":
            sweep = SweepSummary.of(artifact)
            for row in (artifact.folder / "trials.json").read_json()["trials"]:
                curve = row.pop("curve")
                self._send_trial(runs, node, work, Trial(**row), curve)
            runs.add_params(run_id, flatten({"chosen": {"trial": sweep.chosen_trial, **sweep.chosen}}))
            runs.log(run_id, [{"step": 0, f"best_val_{sweep.metric}": sweep.score}])
        else:
            fit = FitSummary.of(artifact)
            final = {
                f"{'best_val' if split == 'val' else split}_{name}": value
                for split, scores in fit.scores.items()
                for name, value in scores.items()
            }
            final |= {"parameters": fit.parameters, "train_seconds": fit.train_seconds, "step": fit.best_step}
            runs.log(run_id, [*(artifact.folder / "curve.json").read_json()["curve"], final])
        runs.log_predictor(run_id, artifact)
        runs.close(run_id, "FINISHED")
        self._mark(node).write_json(artifact.commit)
        self.sent.add(node)

    def _send_trial(self, runs: MlflowRuns, node: Node, work: str, trial: Trial, curve: Curve) -> None:
        identity, parent = f"{node.key}/{work}/{trial.number}", self._open(runs, node, work)
        params = {**node.tags, "trial": trial.number, **trial.settings}
        run_id = runs.open(identity, f"trial {trial.number}", params, self._zoo(node), parent)
        runs.log(run_id, [*curve, {"step": 0, "score": trial.score}])
        if trial.state in MLFLOW_STATUSES:
            runs.close(run_id, MLFLOW_STATUSES[trial.state], trial.error)

    def _open(self, runs: MlflowRuns, node: Node, work: str) -> str:
        method, params = node.config.method, dict[str, Any]()
        for upstream in with_upstream([node]):
            settings = flatten(upstream.settings)
            params |= {key: value for key, value in settings.items() if not key.startswith("methods.")}
        if sweep := self.index.artifacts(node.inputs).get("sweep"):
            method = method.changed(SweepSummary.of(sweep).chosen)
        params |= {**node.tags, "mode": method.mode, **(method.dump() if node.stage.name == "train" else {})}
        return runs.open(f"{node.key}/{work}", node.name.removeprefix("train "), params, self._zoo(node))

    def _zoo(self, node: Node) -> TrackedZoo:
        source = node.inputs["pad"].inputs["zoo"]
        zoo = source.config.zoo if isinstance(source.config, FolderIndex) else source.config
        return TrackedZoo(zoo.name, source.key, str(self.index.artifacts({"zoo": source})["zoo"].folder))

    def _mark(self, node: Node) -> Location:
        return self.index.directory(node).folder / f"tracked-{destination(self.uri, self.experiment)}.json"

    def _attempt(self, action: Callable[[MlflowRuns], None]) -> None:
        if self.failed_at is not None and time.monotonic() - self.failed_at < PAUSE_SECONDS:
            return
        try:
            # Processes race on a new SQLite file, and two could each create the same run.
            with lease(Location.of(self.folder / "mlartifacts"), lambda: None):
                if self.database and not (self.database.exists() and self.database.stat().st_size):
                    create_database(self.database)
                artifacts = self.folder / "mlartifacts" if self.database else None
                self.runs = self.runs or MlflowRuns(self.uri, self.experiment, artifacts)
                action(self.runs)
        except Exception as error:
            logger.exception("A call to MLflow failed.")
            if self.failed_at is None:
                cause = Failure.of(error).message.replace(self.uri, self.shown_uri)[:160]
                self.log(
                    f"MLflow at {self.shown_uri} failed ({cause}). The work goes on, and nothing is lost."
                )
            # What it remembers of the store may no longer be so.
            self.failed_at, self.runs = time.monotonic(), None
