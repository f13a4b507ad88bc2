"""The facts that a manifest holds about its artifact, for later stages and for the user.

Field names are stored, so they never change, and a field that is added needs a default.
"""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from hiddenprobe.networks.capture import Capture
from hiddenprobe.tasks.registry import stored_task
from hiddenprobe.tasks.task import Scores, Task
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.oversized import OVERSIZED
from stages.jobs.files import Artifact

# What the remarks on a folder's checkpoints begin with. Its other remarks are on its labels.
CHECKPOINT_REMARKS = ("duplicate checkpoints", "rejected", OVERSIZED)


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

    classes: tuple[str, ...] | None
    task_name: str | None = None
    target_names: tuple[str, ...] | None = None
    # Of a folder: its distinct architecture configs, its warnings, and the digest of its tables' labels.
    blueprints: list[dict[str, Any]] = []
    remarks: list[str] = []
    labels: str | None = None
    reading_remarks: list[str] = []  # those of `remarks` that say how its checkpoints were read
    files_state_settings: bool = False  # whether `blueprints` holds more than the user's settings
    # Of a published zoo: whether it is all there, and networks by outcome and then by split or reason.
    complete: bool = False
    counts: dict[str, dict[str, int]] = {}

    @property
    def task(self) -> Task:
        return stored_task(self.classes, self.task_name, self.target_names)

    @property
    def checkpoint_remarks(self) -> list[str]:
        return [
            remark
            for remark in self.remarks
            if remark.lower().startswith(CHECKPOINT_REMARKS) or remark in self.reading_remarks
        ]


class PadSummary(Summary):
    zoo: ZooInfo
    splits: dict[str, int]
    widths: list[tuple[tuple[int, ...], int]]  # how many networks have each list of hidden widths
    layer_shapes: int
    waste: float
    files_state_settings: bool = False


class TraceSummary(Summary):
    capture: Capture
    estimated_bytes: int
    span_seconds: float  # from the start of the first shard to the end of the last
    devices: list[str]
    gpu_ids: list[str]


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
    # Warnings about a folder's labels, as they were when this fit read them.
    label_remarks: list[str] | None = None
    # The networks in each split, if those labels moved them from where `pad` put them.
    joined_splits: dict[str, int] | None = None
    uncalibrated: str | None = None  # what the validation groups were too few for
    task: dict[str, Any] | None = None  # as `task_fields` gives it, where there is no predictor to say


class CompareSummary(Summary):
    lines: list[str]


class ReportSummary(Summary):
    table: list[list[str]]
    notes: list[str]
    target_table: list[list[str]] = []
