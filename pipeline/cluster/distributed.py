"""`--distributed`: a command's shards on Ray, outside any experiment."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.keys import digest
from hiddenprobe.core.paths import printable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.folders.parts import all_files_of
from pipeline.cluster import connection, preflight
from pipeline.planning.fingerprints import fingerprints
from pipeline.store.roots import driver_folder
from pipeline.terminal import Terminal
from stages.executors.on_ray import RayExecutor
from stages.executors.ray_nodes import live_nodes
from stages.jobs.stage import Job
from stages.predict import Networks, TableRows
from stages.workers.failures import RemoteFailure
from stages.workers.resources import Resources, TraceWorkers


class CommandContext:
    """The `Context` of such a command, which has no root and no tracker."""

    def __init__(self, terminal: Terminal, scratch: Location, device: str | None) -> None:
        self.terminal, self.scratch = terminal, scratch
        self.resources = Resources(trace=TraceWorkers(gpus=None if device is None else int(device == "cuda")))
        self.executor = RayExecutor(self.resources, scratch)

    def log(self, text: str) -> None:
        self.terminal.log(text)

    def warn_once(self, text: str) -> None:
        self.terminal.warn_once(text)

    def progress(self, job: Job[Any], done: float, note: str) -> None:
        self.terminal.progress(job.name, done, note)

    def track(self, *arguments: Any, **options: Any) -> None:
        """Nothing here has a learning curve."""


def checkpoint_files(shards: Sequence[Networks]) -> list[Path]:
    """Return the shards' files. A path that is no file is left for a worker to refuse by name."""
    paths = [checkpoint.path for shard in shards if not isinstance(shard, TableRows) for checkpoint in shard]
    return list(filter(os.path.isfile, all_files_of(paths)))


def work_stamp(shards: Sequence[Networks], *settings: object) -> str:
    """Return a name for the work folder, so that only the same command on the same files resumes from it."""
    return digest([*settings, shards, fingerprints(checkpoint_files(shards), "the checkpoints")])


@contextmanager
def on_ray(
    job: Job[Any],
    terminal: Terminal,
    shards: Sequence[Networks],
    reads: Sequence[Location] = (),
    address: str | None = None,
    device: str | None = None,
) -> Iterator[CommandContext]:
    """Connect, and check that every node sees the job's work folder, `reads` and the first checkpoint."""
    log = driver_folder(job.work) / f"{job.name}.log"
    first = [Location.of(path) for path in checkpoint_files(shards[:1])[:1] if printable(path) == str(path)]
    try:
        with terminal.working(log), connection.connect(address):
            preflight.check_nodes_see(job.work, job.work, [*reads, *first])
            if device == "cuda" and not any(node.gpus for node in live_nodes()):
                raise InputError("--device: no node of the cluster has a GPU.")
            yield CommandContext(terminal, job.work, device)
    except RemoteFailure as error:
        with log.open("a") as file:
            file.write(error.failure.details)
        error_class = InputError if error.failure.is_input_error else RunError
        raise error_class(f"{error}\nFinished work is kept in {job.work}. The details are in {log}") from None
