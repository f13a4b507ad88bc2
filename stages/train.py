"""Fit each method and seed on Ray Train, and score it once on the test split."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from hiddenprobe import arrow
from hiddenprobe.errors import RunError
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.probes import fixed
from hiddenprobe.training import metrics
from hiddenprobe.zoo.table import IDENTITY, SPLITS
from stages.support.contract import Context, Job, Outcome, Stage
from stages.support.files import Output, Summary
from stages.support.fits import BANK_FILE, Fit, run_fits

if TYPE_CHECKING:
    import numpy as np
    import torch

PREDICTIONS = arrow.versioned(
    "predictions",
    1,
    [*IDENTITY[:4], ("prediction", pa.float32()), ("probabilities", pa.large_list(pa.float32()))],
)


@dataclass(frozen=True)
class TrainConfig:
    method: MethodSpec
    seed: int


def run(jobs: Sequence[Job[TrainConfig]], context: Context) -> Iterator[tuple[Job[TrainConfig], Outcome]]:
    fits = {job: Fit.of(job.config.method, job.config.seed, job.inputs, SPLITS, job.work) for job in jobs}
    return run_fits(fits, _train_and_score, context)


def _train_and_score(fit: Fit, output: Output, device: torch.device) -> Summary:
    import numpy as np

    from hiddenprobe.training.loop import EVAL_BATCH

    predictor, history = fit.train(device)
    scores, tables = {}, [PREDICTIONS.empty_table()]
    for split in ("val", "test"):
        examples = fit.load(split, device)
        if len(examples):
            predictions = predictor.predict(examples.batches(EVAL_BATCH))
            if not np.isfinite(predictions).all():
                raise RunError(f"some predictions on the {split} split are not finite.")
            scores[split] = metrics.score(examples.labels, predictions)
            tables.append(_prediction_table(examples.rows, predictions))

    output.write("predictions.parquet", pa.concat_tables(tables))
    output.write("curve.json", json.dumps({"format_version": 1, "curve": history.curve}, indent=1).encode())
    for name, content in predictor.files().items():
        output.write(f"predictor/{name}", content)
    if bank := predictor.bank():
        output.write(BANK_FILE, fixed.to_bytes(bank))

    metric = metrics.headline(fit.zoo.classes)
    shown = {split: each[metric] for split, each in scores.items()}
    note = ", ".join(
        f"{split} {'undefined' if value is None else f'{value:.3f}'}" for split, value in shown.items()
    )
    empty = "".join(f"; the {split} split is empty" for split in ("val", "test") if split not in scores)
    return {
        "method": fit.method.name,
        "mode": fit.method.mode,
        "seed": fit.seed,
        "settings": predictor.method.dump(),
        "paper_name": fit.method.settings.paper_name,
        "metric": metric,
        "scores": scores,
        "best_step": history.best_step,
        "parameters": sum(tensor.numel() for tensor in predictor.parameters()),
        "train_seconds": history.seconds,
        "note": f"{metric} {note}{empty}",
    }


def _prediction_table(rows: pa.Table, predictions: np.ndarray) -> pa.Table:
    if predictions.ndim == 2:
        columns = [predictions.argmax(1).astype("float32"), arrow.lists(list(predictions), pa.float32())]
    else:
        columns = [predictions, pa.nulls(len(predictions), pa.large_list(pa.float32()))]
    return pa.table([*(rows[name] for name, _ in IDENTITY[:4]), *columns], schema=PREDICTIONS)


STAGE = Stage("train", 1, run, needs=lambda config: "train")
