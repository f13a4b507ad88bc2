"""What the runner gives a stage, and what it gets back. The runner owns keys, skipping and committing."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from hiddenprobe.core.storage import Location
from hiddenprobe.zoo.folder.index import FolderIndex
from hiddenprobe.zoo.holdout import Holdout
from stages.jobs.files import Artifact, Output
from stages.jobs.summaries import Summary
from stages.workers.executor import Executor
from stages.workers.resources import Resources

Config = TypeVar("Config")
Curve = Sequence[Mapping[str, Any]]  # a row for each evaluation of a fit


@dataclass(frozen=True)
class FolderLabels:
    """A folder zoo's labels as they are now. Its tables hold none."""

    folder: FolderIndex
    holdout: Holdout | None


@dataclass(frozen=True)
class Provenance:
    """What the planner knows of all that a job is made from, for its page."""

    settings: Mapping[str, Any]  # by each artifact's name and a dotted key
    digests: Mapping[str, str]  # of the user's files
    folders: Mapping[str, FolderIndex]  # by the name of each `ingest` that reads one
    has_own_probes: bool


@dataclass(frozen=True, eq=False)
class Job(Generic[Config]):
    """One artifact to make. What `work` holds survives a crash, so a stage resumes from it."""

    name: str
    config: Config
    inputs: Mapping[str, Artifact]
    output: Output
    work: Location
    labels: FolderLabels | None = None  # for a folder zoo, whose `ingest` is then the input "zoo"
    zoo_source: Path | None = None  # where its checkpoints now are
    provenance: Provenance | None = None  # for a stage that makes a page


@dataclass(frozen=True)
class Trial:
    """One of a sweep's trials, as it is tracked."""

    number: int
    settings: Mapping[str, Any]
    state: str  # running, finished, stopped or failed
    score: float | None
    error: str | None


class Context(Protocol):
    """What a stage may use of the run that it is part of."""

    resources: Resources
    scratch: Location  # seen by every node, and removed when the run ends

    @property
    def executor(self) -> Executor: ...

    def log(self, text: str) -> None:
        """Tell the user something."""

    def warn_once(self, text: str) -> None:
        """Warn the user, unless this run already has in the same words."""

    def progress(self, job: Job[Any], done: float, note: str) -> None:
        """Show that the fraction `done` of the job is finished."""

    def track(self, job: Job[Any], curve: Curve, trial: Trial | None = None) -> None:
        """Pass on all the evaluations so far of a fit, or of one of a sweep's trials."""


@dataclass(frozen=True)
class Success:
    summary: Summary
    seconds: float


class PooledJob(ABC):
    """A job whose tasks have been submitted to the run's pool of workers. Many are under way at once."""

    @abstractmethod
    def poll(self) -> Success | None:
        """Take in its finished tasks, and submit any that follow. Return None until it ends, or raise."""

    @abstractmethod
    def watch(self) -> None:
        """Show and track the progress of its running tasks."""


@dataclass(frozen=True)
class Stage:
    """One step of the pipeline, as plain data."""

    name: str
    # Raise it whenever the same settings and inputs would give other files.
    version: int
    # Does the job, or for one that needs the "train" workers, starts it.
    run: Callable[[Job[Any], Context], Summary | PooledJob]
    # The section of `resources` that a config needs, or None when it runs on the driver.
    needs: Callable[[Any], str | None] = lambda config: None
    # Whether the work folder outlives the commit.
    keeps_work: bool = False
    makes_page: bool = False
