"""Measure how much each layer and each probe matters to a fit, by leaving it out on the test split."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.methods.spec import MethodSpec
from stages.fitting.fits import Fit, swept
from stages.fitting.worker_job import WorkerJob
from stages.jobs.files import Output
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import WorkerSummary
from stages.workers.worker import Worker

EFFECTS = arrow.versioned(
    "effects",
    1,
    [
        *((name, pa.string()) for name in ("kind", "name", "target")),
        *((name, pa.float64()) for name in ("mean_effect", "score_drop")),
    ],
)


def run(job: Job[MethodSpec], context: Context) -> WorkerJob:
    fit = Fit.of(job, swept(job.config, job), 0, ("test",))
    return WorkerJob(job, context, partial(_explain, fit, job.inputs["train"].folder / "predictor"))


def _explain(fit: Fit, folder: Location, output: Output, worker: Worker) -> WorkerSummary:
    from hiddenprobe.predictor import explanation, saved
    from hiddenprobe.predictor.inference import EVAL_BATCH

    predictor = saved.load(folder, fit.zoo.config.import_path, fit.method.import_path).to(worker.device)
    test, task = fit.load("test", worker), predictor.task
    if not len(test):
        raise InputError("explain: the test split is empty.")
    left_out = explanation.joined(
        [explanation.leave_out(predictor, batch) for batch in test.batches(EVAL_BATCH)]
    )
    effects = explanation.explanation_of(predictor, left_out)
    whole_scores = task.score(test.labels, left_out.whole)

    def rows(kind: str, name: str, effect: np.ndarray, predictions: np.ndarray) -> list[dict[str, Any]]:
        scores, by_target = task.score(test.labels, predictions), []
        for target, mean in zip(task.target_names or [None], np.abs(effect).mean(0).reshape(-1), strict=True):
            metric = f"{task.metric}/{target}" if target else task.metric
            before, after = whole_scores.get(metric), scores.get(metric)
            drop = None if before is None else before - (after or 0)  # equal predictions rank nothing
            by_target.append(dict(zip(EFFECTS.names, (kind, name, target, float(mean), drop), strict=True)))
        return by_target

    table = []
    for index, name in enumerate(effects.layer_names):
        table += rows("layer", name, effects.layers[:, index], left_out.without_layers[:, index])
    most = max(table, key=lambda row: row["mean_effect"])["name"]
    for index in range(effects.probes.shape[1]):
        table += rows("probe", str(index), effects.probes[:, index], left_out.without_probes[:, index])
    output.write("effects.parquet", pa.Table.from_pylist(table, EFFECTS))
    return WorkerSummary(note=f"the layer that matters most is {most}")


STAGE = Stage("explain", 1, run, needs=lambda config: "train")
