"""What the runner gives a stage, and what it gets back. The runner owns keys, skipping and committing."""

from __future__ import annotations

import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.storage import Location
from stages.support.files import Artifact, Output, Summary
from stages.support.resources import Resources

Config = TypeVar("Config")


@dataclass(frozen=True, eq=False)
class Job(Generic[Config]):
    """One artifact to make. What `work` holds survives a crash, so a stage resumes from it."""

    name: str
    config: Config
    inputs: Mapping[str, Artifact]
    output: Output
    work: Location


@dataclass(frozen=True)
class Trial:
    number: int
    settings: Mapping[str, Any]
    state: str  # running, finished, stopped or failed
    score: float | None
    error: str | None


class Context(Protocol):
    resources: Resources
    scratch: Location  # seen by every node, and removed when the run ends

    def log(self, text: str) -> None: ...

    def progress(self, job: Job[Any], done: float, note: str) -> None:
        """Show that the share `done` of the job is finished."""

    def track(self, job: Job[Any], curve: Sequence[Mapping[str, Any]], trial: Trial | None = None) -> None:
        """Pass on all the evaluations so far of a fit, or of one of a sweep's trials."""


@dataclass(frozen=True)
class Failure:
    """An error as plain data, so that it crosses processes with its message intact."""

    message: str
    mistake: bool = False  # the user's, rather than the run's
    details: str = ""
    # The cause lay outside the work, as in storage, a node or a neighbour, so it may succeed another time.
    outside: bool = False

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        if isinstance(error, RemoteFailure):
            return error.failure
        known = isinstance(error, InputError | RunError | OSError)
        lines = str(error).strip().splitlines() or [""]
        message = str(error) if known else f"{type(error).__name__}: {lines[0][:400]}"
        return cls(
            message,
            isinstance(error, InputError),
            "".join(traceback.format_exception(error)),
            isinstance(error, OSError),
        )


class RemoteFailure(Exception):
    """A worker's failure, raised again on the driver."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass(frozen=True)
class Success:
    summary: Summary
    seconds: float


Outcome = Success | Failure
Run = Callable[[Sequence[Job[Any]], Context], Iterator[tuple[Job[Any], Outcome]]]


@dataclass(frozen=True)
class Stage:
    name: str
    # Raise it whenever the same settings and inputs would give other files.
    version: int
    # Yields each job as it ends, in any order.
    run: Run
    # The section of `resources` that a config asks the cluster for, or None when it runs on the driver.
    needs: Callable[[Any], str | None] = lambda config: None
    keeps_work: bool = False


def in_turn(run: Callable[[Job[Any], Context], Summary]) -> Run:
    """A stage's `run`, from a function that does one job."""

    def run_all(jobs: Sequence[Job[Any]], context: Context) -> Iterator[tuple[Job[Any], Outcome]]:
        for job in jobs:
            began = time.perf_counter()
            try:
                outcome: Outcome = Success(run(job, context), time.perf_counter() - began)
            except Exception as error:
                outcome = Failure.of(error)
            yield job, outcome

    return run_all
