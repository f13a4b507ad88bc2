"""`--distributed`: a command's shards on Ray, outside any experiment."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.keys import digest
from hiddenprobe.core.paths import printable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.sources import Source
from pipeline.cluster import connection, preflight
from pipeline.store.roots import driver_folder
from pipeline.terminal import Terminal
from stages.executors.on_ray import RayExecutor
from stages.executors.ray_nodes import live_nodes
from stages.jobs.stage import Job
from stages.workers.failures import RemoteFailure
from stages.workers.resources import Resources, TraceWorkers


class CommandContext:
    """The `Context` of such a command, which has no root and no tracker."""

    def __init__(self, terminal: Terminal, scratch: Location, device: str | None) -> None:
        self.terminal, self.scratch = terminal, scratch
        self.log, self.warn_once = terminal.log, terminal.warn_once
        self.resources = Resources(trace=TraceWorkers(gpus=None if device is None else int(device == "cuda")))
        self.executor = RayExecutor(self.resources, scratch)

    def progress(self, job: Job[Any], done: float, note: str) -> None:
        self.terminal.progress(job.name, done, note)

    def track(self, *arguments: Any, **options: Any) -> None:
        """Nothing here has a learning curve."""


def work_stamp(sources: Sequence[Source], *settings: object) -> str:
    """Return a name for the work folder, so that only the same command on the same files resumes from it."""
    stamps = [source.stamps() for source in sources]
    return digest([*settings, [(each.name, str(each.location), each.settings) for each in sources], stamps])


@contextmanager
def on_ray(
    work: Location,
    log_name: str,
    terminal: Terminal,
    sources: Sequence[Source],
    reads: Sequence[Location] = (),
    address: str | None = None,
    device: str | None = None,
) -> Iterator[CommandContext]:
    """Connect, and check that every node sees the work folder, `reads` and the first checkpoint."""
    log = driver_folder(work) / f"{log_name}.log"
    first = [Location.of(path) for path in sources[0].files()[:1] if printable(path) == str(path)]
    try:
        with terminal.working(log), connection.connect(address):
            preflight.check_nodes_see(work, work, [*reads, *first])
            if device == "cuda" and not any(node.gpus for node in live_nodes()):
                raise InputError("--device: no node of the cluster has a GPU.")
            yield CommandContext(terminal, work, device)
    except RemoteFailure as error:
        with log.open("a") as file:
            file.write(error.failure.details)
        error_class = InputError if error.failure.is_input_error else RunError
        raise error_class(f"{error}\nFinished work is kept in {work}. The details are in {log}") from None
