"""Forward fits and sweeps to MLflow. The root holds the record, so an outage loses nothing."""

from __future__ import annotations

import hashlib
import os
import re
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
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
from pipeline.tracking.mlflow_runs import Runs, create_database
from stages.support.stage import Failure, Trial

PAUSE_SECONDS = 60  # after a failed call, before the next
TRACKED = ("sweep", "train")
ENDINGS = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}

Curve = Sequence[Mapping[str, Any]]


def destination(uri: str, experiment: str) -> str:
    """A name for the mark which says that an artifact has been sent there."""
    return hashlib.sha256(f"{uri} {experiment}".encode()).hexdigest()[:12]


class Tracker:
    def __init__(self, index: ArtifactIndex, experiment: str, log: Callable[[str], None]) -> None:
        self.index, self.experiment, self.log = index, experiment, log
        self.folder = driver_folder(index.root)
        chosen = os.environ.get("MLFLOW_TRACKING_URI")
        self.database: Path | None = None if chosen else self.folder / "mlflow.db"
        self.uri = chosen or f"sqlite:///{self.database}"
        self.shown = re.sub(r"//[^/@]*@", "//", self.uri)  # without any password
        self.fresh = self.database is not None and not self.database.exists()
        self.runs: Runs | None = None
        self.sent: set[Node] = set()
        self.failed_at: float | None = None

    def unsent(self, nodes: Iterable[Node]) -> list[Node]:
        """The finished fits and sweeps that this tracking store does not have yet."""

        def lacks(node: Node) -> bool:
            artifact = self.index[node].artifact
            if node.stage.name not in TRACKED or self.index[node].state != "done" or not artifact:
                return False
            return node not in self.sent and (self.fresh or self._mark(node).read_json() != artifact.commit)

        return list(filter(lacks, nodes))

    def follow(self, node: Node, work: str, curve: Curve, trial: Trial | None) -> None:
        """Send what is known so far of a running fit, or of one of a sweep's trials."""
        if trial:
            self._attempt(lambda runs: self._send_trial(runs, node, work, trial, curve))
        elif node.stage.name == "train":
            self._attempt(lambda runs: runs.log(self._open(runs, node, work), curve))

    def failed(self, node: Node, work: str, message: str) -> None:
        if node.stage.name in TRACKED:
            self._attempt(lambda runs: runs.close(self._open(runs, node, work), "FAILED", message))

    def send(self, nodes: Iterable[Node]) -> None:
        for node in self.unsent(nodes):
            self._attempt(partial(self._send, node))

    def flush(self, nodes: Sequence[Node]) -> None:
        """Try once more, whatever went wrong before, and say what is left."""
        if self.failed_at is not None:
            self.failed_at -= PAUSE_SECONDS
        self.send(nodes)
        if left := self.unsent(nodes):
            self.log(f"MLflow still lacks {len(left)} of the results. Run this again to send them.")

    def _send(self, node: Node, runs: Runs) -> None:
        slot = self.index.slot(node)
        manifest = slot.manifest() or {}
        artifact, work = slot.artifact(manifest), manifest["work"]
        summary, run = artifact.summary, self._open(runs, node, work)
        if node.stage.name == "sweep":
            for row in (artifact.folder / "trials.json").read_json()["trials"]:
                curve = row.pop("curve")
                self._send_trial(runs, node, work, Trial(**row), curve)
            runs.add_params(run, flatten({"chosen": {"trial": summary["chosen_trial"], **summary["chosen"]}}))
            runs.log(run, [{"step": 0, f"best_val_{summary['metric']}": summary["score"]}])
        else:
            final = {
                f"{'best_val' if split == 'val' else split}_{name}": value
                for split, scores in summary["scores"].items()
                for name, value in scores.items()
            }
            final |= {name: summary[name] for name in ("parameters", "train_seconds")}
            final["step"] = summary["best_step"]
            runs.log(run, [*(artifact.folder / "curve.json").read_json()["curve"], final])
        runs.log_predictor(run, artifact)
        runs.close(run, "FINISHED")
        self._mark(node).write_json(artifact.commit)
        self.sent.add(node)

    def _send_trial(self, runs: Runs, node: Node, work: str, trial: Trial, curve: Curve) -> None:
        identity, parent = f"{node.key}/{work}/{trial.number}", self._open(runs, node, work)
        params = {**node.tags, "trial": trial.number, **trial.settings}
        run = runs.open(identity, f"trial {trial.number}", params, self._zoo(node), parent)
        runs.log(run, [*curve, {"step": 0, "score": trial.score}])
        if trial.state in ENDINGS:
            runs.close(run, ENDINGS[trial.state], trial.error)

    def _open(self, runs: Runs, node: Node, work: str) -> str:
        method, params = node.config.method, dict[str, Any]()
        for each in with_upstream([node]):
            params |= {
                key: value for key, value in flatten(each.settings).items() if not key.startswith("methods.")
            }
        if sweep := self.index.artifacts(node.inputs).get("sweep"):
            method = method.changed(sweep.summary["chosen"])
        params |= {**node.tags, "mode": method.mode, **(method.dump() if node.stage.name == "train" else {})}
        return runs.open(f"{node.key}/{work}", node.name.removeprefix("train "), params, self._zoo(node))

    def _zoo(self, node: Node) -> tuple[str, str, str]:
        """The name, digest and place of the zoo table that the node is made from."""
        source = node.inputs["pad"].inputs["zoo"]
        zoo = source.config.zoo if isinstance(source.config, FolderIndex) else source.config
        return zoo.name, source.key, str(self.index.artifacts({"zoo": source})["zoo"].folder)

    def _mark(self, node: Node) -> Location:
        return self.index.slot(node).folder / f"tracked-{destination(self.uri, self.experiment)}.json"

    def _attempt(self, action: Callable[[Runs], None]) -> None:
        if self.failed_at is not None and time.monotonic() - self.failed_at < PAUSE_SECONDS:
            return
        try:
            # Processes race on a new SQLite file, and two could each create the same run.
            with lease(Location.of(self.folder / "mlartifacts"), lambda: None):
                if self.database and not (self.database.exists() and self.database.stat().st_size):
                    create_database(self.database)
                artifacts = self.folder / "mlartifacts" if self.database else None
                self.runs = self.runs or Runs(self.uri, self.experiment, artifacts)
                action(self.runs)
        except Exception as error:
            with suppress(OSError):
                traceback.print_exc()
            if self.failed_at is None:
                cause = Failure.of(error).message.replace(self.uri, self.shown)[:160]
                self.log(f"MLflow at {self.shown} failed ({cause}). The work goes on, and nothing is lost.")
            # What it remembers of the store may no longer be so.
            self.failed_at, self.runs = time.monotonic(), None
