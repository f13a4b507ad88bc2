"""Ray Tune and Ray Train: `checkpoint_N/`, beside a line for each report in `result.json`, and `params.json`.

Ray Train on its own keeps each checkpoint's metrics in `checkpoint_manager_snapshot.json` instead.

Before Ray 2.7, N may be an iteration, an epoch or a count. Whichever fits the whole experiment is taken,
and where two fit and disagree there is no metric.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from hiddenprobe.io.runs.logs import (
    Logged,
    LogReader,
    Metrics,
    Runs,
    hparams_in,
    mapping,
    metrics_in,
    records,
    whole,
)

NAME = "Ray"
SNAPSHOT = "checkpoint_manager_snapshot.json"
LOGS = r"result\.json|params\.json|checkpoint_manager_snapshot\.json|.*\.tune_metadata"
NO_METRICS = {
    "config",
    "timestamp",
    "pid",
    "time_since_restore",
    "iterations_since_restore",
    "timesteps_since_restore",
}
Report = dict[str, Any]


def run_of(checkpoint: Path, names_in: Callable[[Path], Collection[str]]) -> Path | None:
    for folder in checkpoint.parents[:4]:
        names = names_in(folder)
        if SNAPSHOT in names or ("params.json" in names and "result.json" in names):
            # A `model.pt` directly in a trial is of that trial, but of no known report.
            return folder if folder == checkpoint.parent or _folder_of(checkpoint, folder) else None
    return None


def _folder_of(checkpoint: Path, run: Path) -> Path | None:
    name = checkpoint.relative_to(run).parts[0]
    return run / name if name.startswith("checkpoint_") and (run / name).is_dir() else None


def read(runs: Runs, reader: LogReader) -> Iterator[tuple[Path, Logged]]:
    reports = {run: reader.json_lines(run / "result.json") or _train_reports(run, reader) for run in runs}
    folders = {run: {_folder_of(each, run) or run for each in runs[run]} - {run} for run in runs}
    by_folder, unnamed = dict[Path, Report](), defaultdict[Path, list[Path]](list)
    for run, of_run in reports.items():
        if any("checkpoint_dir_name" in report for report in of_run):
            by_folder |= {run / str(report.get("checkpoint_dir_name")): report for report in of_run}
        else:
            unnamed[run.parent].append(run)
    for trials in unnamed.values():
        by_folder |= _by_number({trial: (reports[trial], folders[trial]) for trial in trials}, reader)
    for run, checkpoints in runs.items():
        hparams = hparams_in(reader.json(run / "params.json"))
        for checkpoint in checkpoints:
            report = by_folder.get(_folder_of(checkpoint, run) or run, {})
            yield (
                checkpoint,
                Logged(NAME, run, whole(report.get("training_iteration")), _metrics(report), hparams),
            )


def _metrics(report: Report) -> Metrics:
    return metrics_in({name: value for name, value in report.items() if name not in NO_METRICS})


def _train_reports(run: Path, reader: LogReader) -> list[Report]:
    snapshot = reader.json(run / SNAPSHOT)
    results, indices = records(snapshot.get("checkpoint_results")), snapshot.get("checkpoint_report_indices")
    is_indexed = isinstance(indices, list) and len(indices) == len(results)
    numbers = [whole(index) for index in indices] if indices and is_indexed else [None] * len(results)
    return [
        mapping(result.get("metrics"))
        | {"checkpoint_dir_name": result.get("checkpoint_dir_name")}
        | ({} if index is None else {"training_iteration": index + 1})
        for result, index in zip(results, numbers, strict=True)
    ]


def _by_number(trials: dict[Path, tuple[list[Report], set[Path]]], reader: LogReader) -> dict[Path, Report]:
    """Match the checkpoints of an experiment from before Ray 2.7, whose reports do not name them.

    A folder's number may be its iteration, an epoch from 0, or a count of checkpoints. The reading that fits
    the whole experiment best is taken, and where two fit as well and disagree, neither is.
    """
    stated: dict[Path, Report] = {}
    readings: list[dict[Path, Report]] = [{}, {}, {}]
    fits = [0] * len(readings)
    for reports, folders in trials.values():
        by_iteration = {whole(report.get("training_iteration")) or 0: report for report in reports}
        saved = {number: each for number, each in by_iteration.items() if each.get("should_checkpoint")}
        saved = dict(sorted((saved or by_iteration).items()))
        iterations = list(saved)
        for folder in folders:
            metadata = [reader.pickled(file) for file in folder.glob("*.tune_metadata")]
            if metadata and (iteration := whole(metadata[0].get("iteration"))) in by_iteration:
                stated[folder] = by_iteration[iteration or 0]
            elif named := re.fullmatch(r"checkpoint_(\d{1,15})", folder.name):
                number = int(named[1])
                counted = iterations[number] if number < len(iterations) else None
                for index, meant in enumerate((number, number + 1, counted)):
                    if meant is not None and meant in saved:
                        readings[index][folder] = saved[meant]
                        fits[index] += 2 + (meant == iterations[-1])
                    elif number == 0:  # no iteration has that number
                        fits[index] -= 2**30
    best = [reading for reading, fit in zip(readings, fits, strict=True) if fit == max(fits)]
    return stated | {
        folder: report
        for folder, report in best[0].items()
        if all(each.get(folder) is report for each in best)
    }
