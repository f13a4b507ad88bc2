"""Open the executor that a command asked for."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.core.storage import Location
from pipeline.cluster import connection, preflight
from stages.executors.on_ray import RayExecutor
from stages.workers.executor import Executor
from stages.workers.resources import Resources

EXECUTORS = ("ray", "inline")


@dataclass(frozen=True)
class ExecutorChoice:
    name: str = "ray"
    address: str | None = None

    def __post_init__(self) -> None:
        if self.name not in EXECUTORS:
            raise InputError(f"--executor: {unknown('executor', self.name, EXECUTORS)}")
        if self.address and not self.on_ray:
            raise InputError("--address names a Ray cluster, and --executor inline uses none.")

    @property
    def on_ray(self) -> bool:
        return self.name == "ray"

    @contextmanager
    def open(
        self,
        resources: Resources,
        sections: Sequence[str],
        root: Location,
        scratch: Location,
        files: Sequence[Location],
    ) -> Iterator[Executor]:
        """Yield the executor, once all that would fail after hours of earlier stages has been checked.

        Args:
            resources: The experiment's.
            sections: Those of `resources` that the work needs.
            root: Where artifacts are kept.
            scratch: The run's own folder under it.
            files: The user's files that workers open.
        """
        with ExitStack() as stack:
            executor: Executor
            if self.on_ray:
                stack.enter_context(connection.connect(self.address))
                preflight.check_nodes_see(scratch, root, files)
                executor = RayExecutor(resources, scratch)
            else:
                from stages.executors.inline import InlineExecutor  # it loads PyTorch

                executor = InlineExecutor(resources)
            stack.callback(executor.release_workers)
            requests = [executor.request(section) for section in sections]
            if self.on_ray:
                preflight.check_gpu_works(max(requests, key=lambda request: request.gpus))
            yield executor
