"""Do what is missing or stale, stage by stage, and commit each artifact as it is finished."""

from __future__ import annotations

import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.storage import Location
from pipeline.cluster import connection, preflight
from pipeline.config.experiment import Experiment
from pipeline.planning.nodes import Node
from pipeline.store.index import ArtifactIndex
from pipeline.store.lease import lease, refuse
from pipeline.store.roots import driver_folder
from pipeline.terminal import Terminal
from pipeline.tracking.tracker import Tracker
from stages.support.stage import Failure, Job, Outcome, Success, Trial
from stages.support.units import in_time


class Runner:
    """One `run` command. It is also the `Context` that stages are given."""

    def __init__(self, experiment: Experiment, index: ArtifactIndex, terminal: Terminal, force: bool) -> None:
        self.index, self.terminal, self.force = index, terminal, force
        self.resources = experiment.resources
        self.tracker = Tracker(index, experiment.name, terminal.log)
        stamp = f"{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
        self.log_file: Path = driver_folder(index.root) / "logs" / f"{experiment.name}-{stamp}.log"
        self.scratch: Location = index.root / "scratch" / stamp
        self.nodes: dict[Job[Any], Node] = {}

    def pending(self, nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if self.force or self.index[node].state != "done"]

    def run(self, nodes: Sequence[Node], address: str | None) -> None:
        pending = self.pending(nodes)
        with ExitStack() as stack:
            stack.callback(self._quietly, partial(self.index.remember, nodes))
            if not pending and not self.tracker.unsent(nodes):
                return
            stack.enter_context(self.terminal.working(self.log_file))
            stack.callback(self._quietly, self.scratch.delete)
            stack.enter_context(lease(self.scratch, refuse))  # tells `gc` that a run is at work
            stack.callback(self.tracker.flush, nodes)
            sections = dict.fromkeys(filter(None, (node.stage.needs(node.config) for node in pending)))
            if sections:
                self.log(f"Connecting to Ray. Its log goes to {self.log_file}")
                stack.enter_context(connection.connect(address))
                files = [Location.of(file) for node in pending for file in node.reads]
                preflight.check_nodes_see(self.scratch, self.index.root, files)
            # These fail now, rather than after hours of earlier stages.
            requests = [self.resources.request(section) for section in sections]
            if requests:
                preflight.check_gpu_works(max(requests, key=lambda request: request.gpus))
            for _, group in groupby(pending, lambda node: node.stage.name):
                self._run_stage(list(group))
                self.index.remember(node for node in nodes if node in self.index.statuses)

    def log(self, text: str) -> None:
        self.terminal.log(text)

    def progress(self, job: Job[Any], done: float, note: str) -> None:
        self.terminal.progress(job.name, done, note)

    def track(self, job: Job[Any], curve: Sequence[Mapping[str, Any]], trial: Trial | None = None) -> None:
        self.tracker.follow(self.nodes[job], job.work.name, curve, trial)

    def _run_stage(self, nodes: list[Node]) -> None:
        failures: dict[str, Failure] = {}
        with ExitStack() as leases:
            # Every run takes leases in the same order, so two runs cannot wait for each other.
            for node in sorted(nodes, key=lambda node: node.key):
                waiting = partial(self.log, f"{node.name}: waiting for another run that is working on it")
                leases.enter_context(lease(self.index.slot(node).folder, waiting))
            jobs = []
            for node in nodes:
                if self.index.refresh(node).state == "done" and not self.force:
                    self.log(f"{node.name}: already done")
                    continue
                job = self.index.slot(node).open_job(node, self.index.artifacts(node.inputs), self.force)
                self.nodes[job] = node
                jobs.append(job)
            try:
                for job, outcome in nodes[0].stage.run(list(jobs), self) if jobs else ():
                    jobs.remove(job)
                    if failure := self._settle(job, outcome):
                        failures[job.name] = failure
            except Exception as error:
                failures |= {
                    job.name: failure for job in jobs if (failure := self._settle(job, Failure.of(error)))
                }
        if failures:
            lines = [f"{name} failed: {failure.message}" for name, failure in failures.items()]
            lines[5:] = [f"... and {len(lines) - 5} more."] * (len(lines) > 5)
            if all(failure.mistake for failure in failures.values()):
                raise InputError("\n".join(lines))
            raise RunError("\n".join([*lines, f"Finished work is kept. The details are in {self.log_file}"]))

    def _settle(self, job: Job[Any], outcome: Outcome) -> Failure | None:
        node = self.nodes[job]
        slot = self.index.slot(node)
        self.terminal.end_progress(job.name)
        if isinstance(outcome, Success):
            try:
                slot.commit(node, job, outcome, self.force)
            except OSError as error:
                return self._settle(job, Failure.of(error))
            self.index.refresh(node)
            note = outcome.summary.get("note")
            self.terminal.log(
                f"{job.name}: done in {in_time(outcome.seconds)}" + (f"; {note}" if note else ""), "green"
            )
            self.tracker.send([node])
            return None
        self._quietly(partial(slot.fail, job, outcome))
        self._quietly(
            partial(print, f"{job.name} failed: {outcome.message}\n{outcome.details}", file=sys.stderr)
        )
        self.tracker.failed(node, job.work.name, outcome.message)
        return outcome

    @staticmethod
    def _quietly(action: Any) -> None:
        """Do bookkeeping whose own failure, as on a full disk, must not hide the real cause."""
        with suppress(OSError):
            action()
