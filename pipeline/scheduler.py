"""Start each job as soon as its inputs are done, and commit it as soon as it ends."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.units import format_duration
from pipeline.planning.nodes import Node
from pipeline.store.index import ArtifactIndex
from pipeline.store.lease import lease
from pipeline.terminal import Terminal
from pipeline.tracking.tracker import Tracker
from stages.jobs.stage import Context, Job, PooledJob, Success
from stages.workers.failures import Failure

logger = logging.getLogger(__name__)


class Scheduler:
    def __init__(
        self, context: Context, index: ArtifactIndex, terminal: Terminal, tracker: Tracker, force: bool
    ) -> None:
        self.context, self.index, self.force = context, index, force
        self.terminal, self.tracker = terminal, tracker
        self.nodes: dict[Job[Any], Node] = {}
        self.running: dict[Job[Any], PooledJob] = {}
        self.unfinished: set[Node] = set()
        self.failures: dict[str, Failure] = {}

    def run(self, nodes: Sequence[Node]) -> dict[str, Failure]:
        """Make `nodes`, and return the failures by name. A failure stops only what depends on it."""
        waiting, self.unfinished, self.failures = list(nodes), set(nodes), {}
        with ExitStack() as leases:
            # Every run takes leases in the same order, so two runs cannot wait for each other.
            for node in sorted(nodes, key=lambda node: node.key):
                on_wait = partial(
                    self.terminal.log, f"{node.name}: waiting for another run that is working on it"
                )
                leases.enter_context(lease(self.index.directory(node).folder, on_wait))
            while True:
                ready = [node for node in waiting if self.unfinished.isdisjoint(node.inputs.values())]
                for node in ready:
                    waiting.remove(node)
                    self._start(node)
                if ready:
                    continue
                if not self.running or not self._wait():
                    return self.failures

    def _start(self, node: Node) -> None:
        if self.index.refresh(node).state == "done" and not self.force:
            self.terminal.log(f"{node.name}: already done")
            self.unfinished.remove(node)
            return
        job = self.index.directory(node).open_job(node, self.index.artifacts(node.inputs), self.force)
        self.nodes[job], start = node, time.perf_counter()
        try:
            outcome = node.stage.run(job, self.context)
        except Exception as error:
            self._fail(job, Failure.of(error))
            return
        if not isinstance(outcome, PooledJob):
            self._commit(job, Success(outcome, time.perf_counter() - start))
            return
        if not self.running:
            self.terminal.progress(job.name, 0, "waiting for a worker")
        self.running[job] = outcome
        self._poll(job)  # an earlier run may have done all of its tasks

    def _wait(self) -> bool:
        """Wait for a task to end, and settle any job that it ends. Returns whether the pool still works."""
        try:
            self.context.executor.wait(self._watch)
        except Exception as error:
            for job in list(self.running):
                self._fail(job, Failure.of(error))
            return False
        for job in list(self.running):
            self._poll(job)
        return True

    def _watch(self) -> None:
        for pooled in self.running.values():
            with suppress(OSError):  # progress is only shown, so a failed read must not fail the job
                pooled.watch()

    def _poll(self, job: Job[Any]) -> None:
        try:
            success = self.running[job].poll()
        except Exception as error:
            self._fail(job, Failure.of(error))
            return
        if success:
            self._commit(job, success)

    def _commit(self, job: Job[Any], success: Success) -> None:
        node = self.nodes[job]
        try:
            self.index.directory(node).commit(node, job, success, self.force)
        except (OSError, InputError) as error:
            self._fail(job, Failure.of(error))
            return
        self.running.pop(job, None)
        self.unfinished.remove(node)
        self.index.refresh(node)
        note = f"; {success.summary.note}" if success.summary.note else ""
        self.terminal.end_progress(job.name)
        self.terminal.log(f"{job.name}: done in {format_duration(success.seconds)}{note}", "green")
        self.tracker.send(node)

    def _fail(self, job: Job[Any], failure: Failure) -> None:
        node = self.nodes[job]
        self.running.pop(job, None)
        self.failures[job.name] = failure
        self.terminal.end_progress(job.name)
        with suppress(OSError):  # on a full disk, this must not hide the real cause
            self.index.directory(node).fail(job, failure)
        logger.error("%s failed: %s\n%s", job.name, failure.message, failure.details)
        self.tracker.failed(node, job.work.name, failure.message)
