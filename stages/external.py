"""Score predictions that were made elsewhere, so that they stand in the report beside the fits."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hiddenprobe.core.errors import InputError, listed, warning_about
from hiddenprobe.tasks.registry import task_fields
from hiddenprobe.zoo.predictions import PredictionTable
from hiddenprobe.zoo.table import HOLDOUT, SPLITS, to_array
from stages.fitting.labelled_zoo import LabelledZoo, zoo_warnings
from stages.fitting.scoring import describe_scores, prediction_table
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import FitSummary


@dataclass(frozen=True)
class ExternalSpec:
    name: str
    file: Path
    seed: int  # its place among the method's files


def run(job: Job[ExternalSpec], context: Context) -> FitSummary:
    import pyarrow as pa

    zoo, config = LabelledZoo.of(job), job.config
    task, splits = zoo.info.task, {split: zoo.rows(split) for split in (*SPLITS, HOLDOUT)}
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
    return FitSummary(
        method=config.name,
        mode="external",
        seed=config.seed,
        settings={"predictions": config.file.name},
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
