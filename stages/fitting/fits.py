"""One fit as a task for a worker: what it reads, how it runs, and how the driver follows it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hiddenprobe.core.errors import RunError, listed
from hiddenprobe.core.storage import Location
from hiddenprobe.io.tables.label_tables import column_name
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.probes import fixed
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.table import TRAIN_AND_VAL, SplitSizes
from stages.fitting.labelled_zoo import LabelledZoo
from stages.jobs.files import Output
from stages.jobs.stage import Curve, Job
from stages.jobs.summaries import SweepSummary, TraceSummary
from stages.workers.worker import SplitFiles, Worker

if TYPE_CHECKING:
    from hiddenprobe.predictor.model import Predictor
    from hiddenprobe.training.checkpoint import History
    from hiddenprobe.training.data import SplitDataset
    from hiddenprobe.training.fitting import FitResult

BANK_FILE = "probes.safetensors"
STATE_FILE = "state.safetensors"


@dataclass(frozen=True)
class Progress:
    """The file in which a running fit says how far it is. It refers to none of the user's code."""

    file: Location

    def write(self, history: History, done: float) -> None:
        self.file.write_json({"done": done, "curve": history.curve})

    def read(self) -> tuple[float, Curve]:
        """The fraction of the steps that is done, and the curve so far."""
        stored = self.file.read_json() or {"done": 0, "curve": []}
        return stored["done"], stored["curve"]

    def fraction(self) -> float:
        return self.read()[0]


@dataclass(frozen=True)
class Fit:
    name: str
    method: MethodSpec
    seed: int
    zoo: ZooInfo
    splits: Mapping[str, SplitFiles]  # those that it may read; it knows of no others
    sizes: SplitSizes
    bank: Location | None
    work: Location
    target: str | None = None  # the column of a folder's labels, if there is only one

    @classmethod
    def of(
        cls, job: Job[Any], method: MethodSpec, seed: int, splits: Sequence[str], work: Location | None = None
    ) -> Fit:
        """A fit on the job's inputs. It keeps its state in `work`, which by default is the job's own."""
        zoo, capture = LabelledZoo.of(job), method.cached_capture
        tables, bank = job.inputs["pad"], None
        if capture:
            traces = (artifact for artifact in job.inputs.values() if artifact.stage == "trace")
            tables = next(artifact for artifact in traces if TraceSummary.of(artifact).capture == capture)
            _refuse_overflowing(zoo, TraceSummary.of(tables).overflowing, splits)
            bank = job.inputs["probes"].folder / BANK_FILE
        files = {split: zoo.split(split, tables, capture) for split in splits}
        sizes = zoo.sizes_for_fits()
        if sizes.is_drawn and "train" in splits:
            files[TRAIN_AND_VAL] = zoo.split(TRAIN_AND_VAL, tables, capture)
        targets = job.labels.folder.zoo.targets if job.labels else ()
        target = column_name(targets[0]) if len(targets) == 1 else None
        return cls(job.name, method, seed, zoo.info, files, sizes, bank, work or job.work, target)

    @property
    def progress(self) -> Progress:
        return Progress(self.work / "progress.json")

    def load(self, split: str, worker: Worker) -> SplitDataset:
        # The train split may take half, which leaves room for the others and for reading them.
        return worker.load(self.splits[split], 1 / 2 if split in ("train", TRAIN_AND_VAL) else 1 / 8)

    def run(self, worker: Worker, scored: Sequence[str], pause: int | None = None) -> FitResult:
        """Train from the last saved state to the end and score those splits, or stop after `pause` epochs."""
        from hiddenprobe.training.fitting import fit_predictor

        def observe(history: History, done: float) -> None:
            self.progress.write(history, done)
            worker.report_metrics(
                {"fit": self.name, "done": done, **(history.curve[-1] if history.curve else {})}
            )

        result = fit_predictor(
            self.method,
            self.zoo,
            lambda split: self.load(split, worker),
            self.sizes,
            bank=fixed.from_bytes(self.bank.read()) if self.bank else None,
            seed=self.seed,
            device=worker.device,
            scored=scored,
            observe=observe,
            fast=worker.uses_fast_path,
            target=self.target,
            state=self.work / STATE_FILE,
            pause=pause,
        )
        if worker.gpu_fault and worker.request.fast_path:
            result.history.fallback = (
                f"The GPU crashed ({worker.gpu_fault}), so the plain path runs from then on."
            )
        return result


def _refuse_overflowing(zoo: LabelledZoo, overflowing: Sequence[str], splits: Sequence[str]) -> None:
    for split in splits if overflowing else ():
        names = sorted(set(overflowing) & set(zoo.rows(split)["model_id"].to_pylist()))
        if names:
            raise RunError(f"the responses of {listed(names)} overflow on these probes. Leave those out.")


def save_predictor(predictor: Predictor, output: Output) -> None:
    from hiddenprobe.predictor import saved

    for name, content in saved.files(predictor).items():
        output.write(f"predictor/{name}", content)


def swept(method: MethodSpec, job: Job[Any]) -> MethodSpec:
    """Return the method with the settings that its sweep chose, if the job has one among its inputs."""
    return method.changed(SweepSummary.of(job.inputs["sweep"]).chosen) if "sweep" in job.inputs else method
