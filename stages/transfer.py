"""Score a finished predictor on the test split of another zoo."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, cast

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.zoo.info import ZooInfo
from stages.fitting.labelled_zoo import LabelledZoo
from stages.fitting.scoring import describe_scores, write_predictions
from stages.fitting.worker_job import WorkerJob
from stages.jobs.files import Output
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import ScoresSummary
from stages.workers.worker import SplitFiles, Worker

if TYPE_CHECKING:
    from hiddenprobe.networks.batch import NetworkBatch


@dataclass(frozen=True)
class TransferSpec:
    name: str  # that the experiment gives the other zoo
    # The user's code that the predictor needs, as the experiment names it.
    factory: str | None
    method: str | None


def run(job: Job[TransferSpec], context: Context) -> WorkerJob:
    zoo = LabelledZoo.of(job)
    test = zoo.split("test", job.inputs["pad"])
    return WorkerJob(job, context, partial(_score, job.config, job.inputs["train"].folder, zoo.info, test))


def _score(
    config: TransferSpec, fit_folder: Location, zoo: ZooInfo, test: SplitFiles, output: Output, worker: Worker
) -> ScoresSummary:
    from hiddenprobe.predictor import saved
    from hiddenprobe.training.evaluation import evaluate

    predictor = saved.load(fit_folder / "predictor", config.factory, config.method).to(worker.device)
    section = f"transfer.{config.name}"
    predictor.check_compatible(zoo.architecture, section)
    if zoo.task != predictor.task:
        kind = "targets" if predictor.task.target_names else "classes"
        raise InputError(f"{section} is not labelled with the {kind} that the predictor was trained on.")
    dataset = worker.load(test, 1 / 2)
    batches = cast(Iterable["NetworkBatch"], dataset.batches(32))
    for architecture in {architecture for batch in batches for architecture in batch.architectures}:
        predictor.check_compatible(architecture, f"a network of {section}")
    split = f"transfer:{config.name}"
    evaluations = {split: evaluate(predictor, dataset, split)} if len(dataset) else {}
    write_predictions(predictor.task, evaluations.values(), output)
    scores = {split: evaluation.scores for split, evaluation in evaluations.items()}
    return ScoresSummary(scores=scores, note=describe_scores(scores, predictor.task.metric))


STAGE = Stage("transfer", 1, run, needs=lambda config: "train")
