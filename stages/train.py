"""Fit each method and seed, and score it once on the test split."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import partial

from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.probes import fixed
from hiddenprobe.zoo.table import HOLDOUT, SPLITS
from stages.fitting.fits import BANK_FILE, Fit, save_predictor, swept
from stages.fitting.labelled_zoo import LabelledZoo
from stages.fitting.scoring import describe_scores, score_splits
from stages.fitting.worker_job import WorkerJob
from stages.jobs.files import Output
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import FitSummary, PadSummary
from stages.workers.worker import Worker


@dataclass(frozen=True)
class TrainSpec:
    method: MethodSpec
    seed: int


def run(job: Job[TrainSpec], context: Context) -> WorkerJob:
    fit = Fit.of(job, context, swept(job.config.method, job), job.config.seed, (*SPLITS, HOLDOUT))
    label_remarks = job.labels.remarks() if job.labels else None
    sizes = {split: LabelledZoo.of(job, context).split_sizes[split] for split in SPLITS}
    joined_splits = None if sizes == PadSummary.of(job.inputs["pad"]).splits else sizes
    return WorkerJob(job, context, partial(_train_and_score, fit, label_remarks, joined_splits), fit)


def _train_and_score(
    fit: Fit,
    label_remarks: list[str] | None,
    joined_splits: dict[str, int] | None,
    output: Output,
    worker: Worker,
) -> FitSummary:
    predictor, history = fit.train(worker)
    fit.finish(predictor, history, worker)
    splits = ((split, fit.load(split, worker)) for split in ("val", "test", HOLDOUT))
    scores = score_splits(predictor, splits, output)
    output.write("curve.json", json.dumps({"format_version": 1, "curve": history.curve}, indent=1).encode())
    predictor.record.scores.update(scores)
    save_predictor(predictor, output)
    if bank := predictor.bank():
        output.write(BANK_FILE, fixed.to_bytes(bank))

    empty_splits = "".join(
        f"; the {split} split is empty" for split in ("val", "test") if split not in scores
    )
    head = f"; {outcome}" if (outcome := predictor.method.settings.outcome()) else ""
    return FitSummary(
        method=fit.method.title,
        mode=fit.method.mode,
        seed=fit.seed,
        settings=predictor.method.dump(),
        paper_name=fit.method.settings.quoted_as(),
        metric=predictor.task.metric,
        scores=scores,
        best_step=history.best_step,
        parameters=predictor.size,
        train_seconds=history.seconds,
        warnings=history.warnings,
        label_remarks=label_remarks,
        joined_splits=joined_splits,
        uncalibrated=predictor.calibration and predictor.calibration.shortfall(predictor.task),
        note=describe_scores(scores, predictor.task.metric) + head + empty_splits,
    )


STAGE = Stage("train", 2, run, needs=lambda config: "train")
