"""The facts that a manifest holds about its artifact, for later stages and for the user.

Field names are stored, so they never change, and a field that is added needs a default.
"""

from functools import lru_cache
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from hiddenprobe.core.storage import Location
from hiddenprobe.networks.capture import Capture
from hiddenprobe.tasks.task import Scores
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.inventory import Inventory
from stages.jobs.files import Artifact

INVENTORY_FILE = "checkpoints.json"


class Summary(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    note: str = ""  # shown when the artifact is done

    @classmethod
    def of(cls, artifact: Artifact) -> Self:
        return cls.model_validate(artifact.summary)


class FetchSummary(Summary):
    files: dict[str, dict[str, Any]]


class ZooSummary(Summary):
    """Of `build` or `ingest`."""

    classes: tuple[str, ...] | None = None
    # Of a published zoo: whether it is all there, and networks by outcome and then by split or reason.
    complete: bool = False
    counts: dict[str, dict[str, int]] = {}


class PadSummary(Summary):
    zoo: ZooInfo  # of all its networks; a fit on a folder has that of the labelled ones
    splits: dict[str, int]  # empty for a folder
    widths: list[tuple[tuple[int, ...], int]]  # how many networks have each list of hidden widths
    layer_shapes: int
    waste: float


class TraceSummary(Summary):
    capture: Capture
    estimated_bytes: int
    span_seconds: float  # from the start of the first shard to the end of the last
    devices: list[str]
    gpu_ids: list[str]
    overflowing: list[str] = []  # the networks whose responses are not finite


class WorkerSummary(Summary):
    """Of a job that may run on one of the pool's workers."""

    device: str | None = None
    warnings: list[str] = []  # of its fit
    gpu_ids: list[str] = []


class ProbesSummary(WorkerSummary):
    kind: str
    count: int


class SweepSummary(Summary):
    method: str
    chosen: dict[str, Any]
    chosen_trial: int
    metric: str
    score: float | None
    trial_seconds: float


class ScoresSummary(WorkerSummary):
    """Of `transfer`."""

    scores: dict[str, Scores]  # by split


class FitSummary(ScoresSummary):
    """Of `train`, or of `external`."""

    method: str
    mode: str
    seed: int
    settings: dict[str, Any]
    paper_name: str | None
    metric: str
    best_step: int
    parameters: int
    train_seconds: float
    zoo_warnings: list[str] = []  # about a folder's checkpoints and labels, as they were for this fit
    split_sizes: dict[str, int] = {}
    is_cross_validated: bool = False
    uncalibrated: str | None = None  # what the validation groups were too few for
    task: dict[str, Any]  # as `task_fields` gives it


class CompareSummary(Summary):
    lines: list[str]


class RankSummary(Summary):
    table: list[list[str]]
    lines: list[str]


class ReportSummary(Summary):
    table: list[list[str]]
    notes: list[str]
    target_table: list[list[str]] = []


def inventory_of(ingest: Artifact) -> Inventory:
    """Return the list of a folder's checkpoints, which is too long for its manifest."""
    return _read_inventory(ingest.folder / INVENTORY_FILE)


@lru_cache(maxsize=16)
def _read_inventory(file: Location) -> Inventory:
    return Inventory.from_json(file.read_json() or {})
