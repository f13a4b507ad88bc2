"""Fit each method and seed, and score it once on the test split."""

import json
from dataclasses import dataclass
from functools import partial

from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.probes import fixed
from hiddenprobe.tasks.registry import task_fields
from hiddenprobe.zoo.table import HOLDOUT, SPLITS
from stages.fitting.fits import BANK_FILE, Fit, save_predictor, swept
from stages.fitting.labelled_zoo import LabelledZoo, zoo_warnings
from stages.fitting.scoring import describe_scores, write_predictions
from stages.fitting.worker_job import WorkerJob
from stages.jobs.files import Output
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import FitSummary
from stages.workers.worker import Worker


@dataclass(frozen=True)
class TrainSpec:
    method: MethodSpec
    seed: int


def run(job: Job[TrainSpec], context: Context) -> WorkerJob:
    fit = Fit.of(job, swept(job.config.method, job), job.config.seed, (*SPLITS, HOLDOUT))
    about_zoo = list(zoo_warnings(job)), LabelledZoo.of(job).split_sizes()
    return WorkerJob(job, context, partial(_train_and_score, fit, *about_zoo), fit)


def _train_and_score(
    fit: Fit, warnings: list[str], split_sizes: dict[str, int], output: Output, worker: Worker
) -> FitSummary:
    predictor, history, evaluations = fit.run(worker, ("test", HOLDOUT))
    write_predictions(predictor.task, evaluations.values(), output)
    output.write("curve.json", json.dumps({"format_version": 1, "curve": history.curve}, indent=1).encode())
    save_predictor(predictor, output)
    if predictor.bank():
        output.write(BANK_FILE, fixed.to_bytes(predictor.bank()))
    scores = predictor.record.scores
    notes = [describe_scores(scores, predictor.task.metric), predictor.method.settings.outcome()]
    notes += [f"the {split} split is empty" for split in ("val", "test") if split not in scores]
    return FitSummary(
        method=fit.method.title,
        mode=fit.method.mode,
        seed=fit.seed,
        settings=predictor.method.dump(),
        paper_name=fit.method.settings.quoted_as(),
        metric=predictor.task.metric,
        task=task_fields(predictor.task),
        scores=scores,
        best_step=history.best_step,
        parameters=predictor.size,
        train_seconds=history.seconds,
        warnings=history.warnings,
        zoo_warnings=warnings,
        split_sizes=split_sizes,
        is_cross_validated=predictor.record.is_cross_validated,
        uncalibrated=predictor.calibration and predictor.calibration.shortfall(predictor.task),
        note="; ".join(filter(None, notes)),
    )


STAGE = Stage("train", 2, run, needs=lambda config: "train")
