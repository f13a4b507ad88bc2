"""Forward fits to MLflow from the driver. The root holds the record, so an outage loses nothing."""

from __future__ import annotations

import hashlib
import os
import re
import time
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hiddenprobe.storage import Location
from pipeline.documents import flatten
from pipeline.lease import lease
from pipeline.mlflow_runs import Runs
from pipeline.nodes import Node, with_upstream
from pipeline.roots import driver_folder
from pipeline.state import Ledger
from stages.support.contract import Failure

PAUSE_SECONDS = 60  # after a failed call, before the next


def destination(uri: str, experiment: str) -> str:
    """A name for the mark which says that a fit has been sent there."""
    return hashlib.sha256(f"{uri} {experiment}".encode()).hexdigest()[:12]


class Tracker:
    def __init__(self, ledger: Ledger, experiment: str, say: Callable[[str], None]) -> None:
        self.ledger, self.experiment, self.say = ledger, experiment, say
        self.folder = driver_folder(ledger.root)
        chosen = os.environ.get("MLFLOW_TRACKING_URI")
        self.database: Path | None = None if chosen else self.folder / "mlflow.db"
        self.uri = chosen or f"sqlite:///{self.database}"
        self.shown = re.sub(r"//[^/@]*@", "//", self.uri)  # without any password
        self.fresh = self.database is not None and not self.database.exists()
        self.runs: Runs | None = None
        self.opened: dict[str, str] = {}
        self.points: dict[str, set[tuple[str, int]]] = {}
        self.rows_sent: dict[str, int] = {}
        self.sent: set[Node] = set()
        self.failed_at: float | None = None

    def unsent(self, nodes: Iterable[Node]) -> list[Node]:
        """The finished fits that this tracking store does not have yet."""

        def lacks(node: Node) -> bool:
            artifact = self.ledger[node].artifact
            if node.stage.name != "train" or self.ledger[node].state != "done" or not artifact:
                return False
            return node not in self.sent and (self.fresh or self._mark(node).read_json() != artifact.commit)

        return list(filter(lacks, nodes))

    def curve(self, node: Node, work: str, rows: Sequence[Mapping[str, Any]]) -> None:
        if node.stage.name == "train" and len(rows) > self.rows_sent.get(work, 0):
            self._attempt(lambda runs: self._log(runs, self._open(runs, node, work), rows))
            self.rows_sent[work] = len(rows)

    def failed(self, node: Node, work: str, message: str) -> None:
        if node.stage.name == "train":
            self._attempt(lambda runs: runs.close(self._open(runs, node, work), message))

    def send(self, nodes: Iterable[Node]) -> None:
        for node in self.unsent(nodes):
            self._attempt(lambda runs, node=node: self._send(runs, node))  # type: ignore[misc]

    def flush(self, nodes: Sequence[Node]) -> None:
        """Try once more, whatever went wrong before, and say what is left."""
        if self.failed_at is not None:
            self.failed_at -= PAUSE_SECONDS
        self.send(nodes)
        if left := self.unsent(nodes):
            self.say(f"MLflow still lacks {len(left)} of the fits. Run this again to send them.")

    def _send(self, runs: Runs, node: Node) -> None:
        slot = self.ledger.slot(node)
        manifest = slot.manifest() or {}
        artifact = slot.artifact(manifest)
        summary = artifact.summary
        run = self._open(runs, node, manifest["work"])
        final = {
            f"{'best_val' if split == 'val' else split}_{name}": value
            for split, scores in summary["scores"].items()
            for name, value in scores.items()
        }
        final |= {name: summary[name] for name in ("parameters", "train_seconds")} | {
            "step": summary["best_step"]
        }
        self._log(runs, run, [*(artifact.folder / "curve.json").read_json()["curve"], final])
        runs.log_predictor(run, artifact)
        runs.close(run)
        self._mark(node).write_json(artifact.commit)
        self.sent.add(node)

    def _open(self, runs: Runs, node: Node, work: str) -> str:
        if work not in self.opened:
            params: dict[str, Any] = {}
            for each in with_upstream(node.inputs.values()):
                params |= flatten(each.settings)
            params |= {**node.tags, "mode": node.config.method.mode, **node.config.method.dump()}
            name = node.name.removeprefix("train ")
            self.opened[work] = runs.open(f"{node.key}/{work}", name, params, {"hiddenprobe.key": node.key})
        return self.opened[work]

    def _log(self, runs: Runs, run: str, rows: Sequence[Mapping[str, Any]]) -> None:
        self.points[run] = runs.log(run, rows, self.points.pop(run, None))

    def _mark(self, node: Node) -> Location:
        return self.ledger.slot(node).folder / f"tracked-{destination(self.uri, self.experiment)}.json"

    def _attempt(self, action: Callable[[Runs], None]) -> None:
        if self.failed_at is not None and time.monotonic() - self.failed_at < PAUSE_SECONDS:
            return
        try:
            # Processes race on a new SQLite file, and two could each create the same run.
            with lease(Location.of(self.folder / "mlartifacts"), lambda: None):
                artifacts = self.folder / "mlartifacts" if self.database else None
                self.runs = self.runs or Runs(self.uri, self.experiment, artifacts)
                action(self.runs)
        except Exception as error:
            traceback.print_exc()
            if self.failed_at is None:
                cause = Failure.of(error).message.replace(self.uri, self.shown)[:160]
                self.say(f"MLflow at {self.shown} failed ({cause}). The work goes on, and nothing is lost.")
            self.failed_at = time.monotonic()
