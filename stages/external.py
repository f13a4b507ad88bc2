"""Score predictions that no fit made, so that they stand in the report beside the fits."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hiddenprobe.core.errors import InputError, listed, warning_about
from hiddenprobe.probes.labels import checked_labels, label_scores
from hiddenprobe.tasks.registry import task_fields
from hiddenprobe.tasks.task import Scores
from hiddenprobe.zoo.predictions import PredictionTable
from hiddenprobe.zoo.table import HOLDOUT, SPLITS, to_array
from stages.fitting.cached import cached_batches
from stages.fitting.labelled_zoo import LabelledZoo, zoo_warnings
from stages.fitting.scoring import PREDICTIONS, describe_scores, prediction_table
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import FitSummary

PROBE_SCORE = "probe-accuracy"


@dataclass(frozen=True)
class ExternalSpec:
    name: str
    file: Path
    seed: int  # its place among the method's files


@dataclass(frozen=True)
class ProbeScoreSpec:
    labels: list[list[float]]  # of the probes


def run(job: Job[Any], context: Context) -> FitSummary:
    zoo = LabelledZoo.of(job)
    splits = {split: zoo.rows(split) for split in (*SPLITS, HOLDOUT)}
    if isinstance(job.config, ProbeScoreSpec):
        return _score_on_probes(job, zoo, splits)
    return _score_table(job, context, zoo, splits)


def _score_on_probes(job: Job[ProbeScoreSpec], zoo: LabelledZoo, splits: dict[str, pa.Table]) -> FitSummary:
    """Predict by plain accuracy on the probes, or a regressor's R². A line puts it in the label's units."""
    labels, plain = np.array(job.config.labels), dict[str, float]()
    for batch, rows in cached_batches(job.inputs["trace"]):
        answers = checked_labels(
            labels, batch.output.shape[1], batch.architectures[0], setting="probes.labels"
        )
        for name, output in zip(rows["model_id"].to_pylist(), batch.output.numpy(), strict=True):
            plain[name] = next(iter(label_scores(output, answers).values())).mean()
    by_split = {
        split: np.array([plain[name] for name in rows["model_id"].to_pylist()])
        for split, rows in splits.items()
    }
    train, truth = by_split["train"], to_array(splits["train"]["label"])
    slope = np.cov(train, truth, bias=True)[0, 1] / (train.var() or 1)
    task, scores, tables = zoo.info.task, {}, []
    for split in (each for each in ("val", "test", HOLDOUT) if len(splits[each])):
        predictions = truth.mean() + slope * (by_split[split] - train.mean())
        scores[split] = task.score(to_array(splits[split]["label"]), predictions)
        tables.append(prediction_table(task, splits[split], predictions, None))
    job.output.write("predictions.parquet", pa.concat_tables(tables or [PREDICTIONS.empty_table()]))
    return _summary(job, zoo, PROBE_SCORE, 0, {}, scores, [])


def _score_table(
    job: Job[ExternalSpec], context: Context, zoo: LabelledZoo, splits: dict[str, pa.Table]
) -> FitSummary:
    task, config = zoo.info.task, job.config
    model_ids = {model_id for rows in splits.values() for model_id in rows["model_id"].to_pylist()}
    table = PredictionTable.read(config.file, task, model_ids, job.labels.folder.zoo if job.labels else None)
    warnings, scores, tables = table.warnings, {}, []
    for split in ("val", "test", HOLDOUT):
        names = splits[split]["model_id"].to_pylist()
        missing = [name for name in names if name not in table.predictions]
        if missing and split == "test":
            raise InputError(
                f"{config.file} has no prediction for {len(missing):,} of the {len(names):,} test networks: "
                f"{listed(missing, 5)}. " + " ".join(warnings)
            )
        if 0 < len(missing) < len(names):
            warnings.append(
                warning_about(f"the {split} split is not scored, since it lacks predictions", missing)
            )
        if names and not missing:
            predictions = np.array([table.predictions[name] for name in names])
            scores[split] = table.score(to_array(splits[split]["label"]), predictions)
            tables.append(prediction_table(task, splits[split], predictions, None))
    if not tables:
        raise InputError(f"{config.file} has no split to be scored on.")
    job.output.write("predictions.parquet", pa.concat_tables(tables))
    for warning in warnings:
        context.warn_once(f"{config.file}: {warning}")
    return _summary(job, zoo, config.name, config.seed, {"predictions": config.file.name}, scores, warnings)


def _summary(
    job: Job[Any],
    zoo: LabelledZoo,
    name: str,
    seed: int,
    settings: dict[str, Any],
    scores: dict[str, Scores],
    warnings: list[str],
) -> FitSummary:
    task = zoo.info.task
    return FitSummary(
        method=name,
        mode="external",
        seed=seed,
        settings=settings,
        paper_name=None,
        metric=task.metric,
        scores=scores,
        best_step=0,
        parameters=0,
        train_seconds=0,
        warnings=warnings,
        zoo_warnings=list(zoo_warnings(job)),
        split_sizes=zoo.split_sizes(),
        task=task_fields(task),
        note=describe_scores(scores, task.metric),
    )


STAGE = Stage("external", 2, run)
