"""Fit each method and seed on Ray Train, and score it once on the test split."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.probes import fixed
from hiddenprobe.zoo.table import HOLDOUT, SPLITS
from stages.support.files import Output, Summary
from stages.support.fits import BANK_FILE, Fit, run_jobs
from stages.support.scoring import in_brief, score_splits
from stages.support.stage import Context, Job, Outcome, Stage

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class TrainConfig:
    method: MethodSpec
    seed: int


def run(jobs: Sequence[Job[TrainConfig]], context: Context) -> Iterator[tuple[Job[TrainConfig], Outcome]]:
    request, fits = context.resources.request("train"), {}
    for job in jobs:
        method = job.config.method.changed(
            job.inputs["sweep"].summary["chosen"] if "sweep" in job.inputs else {}
        )
        fits[job] = Fit.of(method, job.config.seed, job.inputs, (*SPLITS, HOLDOUT), job.work, request)
    return run_jobs({job: partial(_train_and_score, fit) for job, fit in fits.items()}, context, fits)


def _train_and_score(fit: Fit, output: Output, device: torch.device) -> Summary:
    predictor, history = fit.train(device)
    scores = score_splits(
        predictor, ((split, fit.load(split, device)) for split in ("val", "test", HOLDOUT)), output
    )
    output.write("curve.json", json.dumps({"format_version": 1, "curve": history.curve}, indent=1).encode())
    fit.save(predictor, output, device)
    if bank := predictor.bank():
        output.write(BANK_FILE, fixed.to_bytes(bank))

    metric = predictor.task.metric
    empty = "".join(f"; the {split} split is empty" for split in ("val", "test") if split not in scores)
    return {
        "method": fit.method.name,
        "mode": fit.method.mode,
        "seed": fit.seed,
        "settings": predictor.method.dump(),
        "paper_name": fit.method.settings.quoted_as(),
        "metric": metric,
        "scores": scores,
        "best_step": history.best_step,
        "parameters": predictor.size,
        "train_seconds": history.seconds,
        "note": in_brief(scores, metric) + empty,
    }


STAGE = Stage("train", 1, run, needs=lambda config: "train")
