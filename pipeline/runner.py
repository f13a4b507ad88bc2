"""One `run` command: do what is missing or stale, and commit each artifact as it is finished."""

import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from datetime import datetime
from itertools import groupby
from typing import Any

from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.storage import Location
from pipeline.cluster.executors import ExecutorChoice
from pipeline.config.experiment import Experiment
from pipeline.planning.nodes import Node
from pipeline.scheduler import Scheduler
from pipeline.store.index import ArtifactIndex
from pipeline.store.lease import lease, refuse
from pipeline.store.roots import RUN_FILE, driver_folder
from pipeline.terminal import Terminal
from pipeline.tracking.tracker import Tracker
from stages.jobs.stage import Curve, Job, Trial
from stages.workers.executor import Executor


class Runner:
    """One run of an experiment. It is also the `Context` that stages are given."""

    def __init__(
        self,
        experiment: Experiment,
        index: ArtifactIndex,
        terminal: Terminal,
        choice: ExecutorChoice,
        force: bool,
    ) -> None:
        self.index, self.terminal, self.choice, self.force = index, terminal, choice, force
        self.log, self.warn_once = terminal.log, terminal.warn_once
        self.name, self.resources = experiment.name, experiment.resources
        self.tracker = Tracker(index, experiment.name, terminal.log)
        stamp = f"{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:4]}"
        self.log_file = driver_folder(index.root) / "logs" / f"{experiment.name}-{stamp}.log"
        self.scratch = index.root / "scratch" / stamp
        self.scheduler = Scheduler(self, index, terminal, self.tracker, force)
        self._executor: Executor | None = None

    @property
    def executor(self) -> Executor:
        assert self._executor, "the stage did not declare the resources that it needs"
        return self._executor

    def pending(self, nodes: Sequence[Node]) -> list[Node]:
        return [node for node in nodes if self.force or self.index[node].state != "done"]

    def run(self, nodes: Sequence[Node], plan_holds: Callable[[], bool] = lambda: True) -> bool:
        """Make the nodes. Return False if it stopped after `ingest`, since the plan no longer held."""
        pending = self.pending(nodes)
        with ExitStack() as stack:
            stack.callback(self._remember, nodes)
            if not pending and not self.tracker.unsent(nodes):
                return True
            stack.enter_context(self.terminal.working(self.log_file, capture_output=self.choice.on_ray))
            stack.callback(self._delete_scratch)
            stack.enter_context(lease(self.scratch, refuse))  # tells `gc` that a run is at work
            (self.scratch / RUN_FILE).write_json({"format_version": 1, "experiment": self.name})
            stack.enter_context(self.tracker.in_background(nodes))
            needs = (node.stage.needs(node.config) for node in pending)
            if sections := list(dict.fromkeys(filter(None, needs))):
                if self.choice.on_ray:
                    self.log(f"Connecting to Ray. Its log goes to {self.log_file}")
                files = [Location.of(file) for node in pending for file in node.shared_files]
                self._executor = stack.enter_context(
                    self.choice.open(self.resources, sections, self.index.root, self.scratch, files)
                )
            return self._run_phases(pending, nodes, plan_holds)

    def progress(self, job: Job[Any], done: float, note: str) -> None:
        self.terminal.progress(job.name, done, note)

    def track(self, job: Job[Any], curve: Curve, trial: Trial | None = None) -> None:
        self.tracker.follow(self.scheduler.nodes[job], job.work.name, curve, trial)

    def _run_phases(
        self, pending: Sequence[Node], nodes: Sequence[Node], plan_holds: Callable[[], bool]
    ) -> bool:
        """Run phase after phase. A phase is one stage, or consecutive stages that share the pool."""
        phases = [
            list(phase) for _, phase in groupby(pending, lambda node: node.uses_pool or node.stage.name)
        ]
        for number, phase in enumerate(phases):
            if self._executor and not any(later[0].uses_pool for later in phases[number:]):
                self._executor.release_workers()
            if failures := self.scheduler.run(phase):
                lines = [f"{name} failed: {failure.message}" for name, failure in failures.items()]
                if len(lines) > 5:
                    lines[5:] = [f"... and {len(lines) - 5} more."]
                if all(failure.is_input_error for failure in failures.values()):
                    raise InputError("\n".join(lines))
                raise RunError(
                    "\n".join([*lines, f"Finished work is kept. The details are in {self.log_file}"])
                )
            self.index.remember(node for node in nodes if node in self.index.statuses)
            if phase[0].stage.name == "ingest" and not plan_holds():
                return False
        return True

    # A failure of this bookkeeping, as on a full disk, must not hide the real cause.

    def _remember(self, nodes: Sequence[Node]) -> None:
        with suppress(OSError):
            self.index.remember(nodes)

    def _delete_scratch(self) -> None:
        with suppress(OSError):
            self.scratch.delete()
