"""Find the run that each checkpoint lies in, and what its logs say of that checkpoint."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from hiddenprobe.io.runs import keras_tuner, lightning, mlflow_runs, ray_runs, trainer
from hiddenprobe.io.runs.logs import Logged, LogReader

# Each has a NAME, a pattern of its LOGS, `run_of` and `read`. The first that knows a checkpoint takes it.
LAYOUTS: list[Any] = [trainer, keras_tuner, ray_runs, lightning, mlflow_runs]
LOGS = re.compile("|".join(layout.LOGS for layout in LAYOUTS))
# What trainers keep for themselves.
BOOKKEEPING = re.compile(
    r"oracle\.json|tuner\d+\.json|(tuner|trainable|trainer|error|searcher-state.*)\.pkl|progress\.csv"
    r"|(experiment_state|basic-variant-state|search_gen_state)-.*\.json|\.validate_storage_marker"
    r"|\.is_checkpoint|MLmodel|(conda|python_env)\.yaml|requirements\.txt|(serving_)?input_example\.json"
)
# The names by which a folder shows that it is such a trainer's.
MARKS = [
    {"result.json", "params.json"},
    *({name} for name in ("tuner.pkl", "oracle.json", "trial.json", "hparams.yaml", "MLmodel")),
    *({ray_runs.SNAPSHOT}, {mlflow_runs.RECORD}),
]


def folder_lister() -> Callable[[Path], Collection[str]]:
    """Return a function that lists each folder only once."""

    @cache
    def names_in(folder: Path) -> Collection[str]:
        try:
            return frozenset(os.listdir(folder))
        except (OSError, ValueError):
            return ()

    return names_in


def is_trainers_own(file: Path, names_in: Callable[[Path], Collection[str]]) -> bool:
    """Return whether a file is a log, or the like, in a folder that one of these trainers wrote."""
    if file.name == "params.pkl":  # which is also a usual name for weights
        return all(name in names_in(file.parent) for name in MARKS[0])
    is_named_so = LOGS.fullmatch(file.name) or BOOKKEEPING.fullmatch(file.name)
    return bool(is_named_so) and any(all(name in names_in(file.parent) for name in mark) for mark in MARKS)


def read_logs(checkpoints: Iterable[Path], reader: LogReader) -> dict[Path, Logged]:
    """Return what is known of those checkpoints that lie in a run, or that Lightning wrote."""
    names_in, logged = folder_lister(), {}
    by_layout = defaultdict[Any, dict[Path, list[Path]]](lambda: defaultdict(list))
    for checkpoint in checkpoints:
        for layout in LAYOUTS:
            if run := layout.run_of(checkpoint, names_in):
                by_layout[layout][run].append(checkpoint)
                break
        else:
            if (
                checkpoint.suffix == ".ckpt"
                and (own := lightning.describe(checkpoint, reader)[0]).step is not None
            ):
                logged[checkpoint] = own
    for layout, runs in by_layout.items():
        own_runs = {checkpoint: run for run, in_run in runs.items() for checkpoint in in_run}
        for checkpoint, own in layout.read(runs, reader):
            logged[checkpoint] = own._replace(own_run=own_runs[checkpoint])
    return logged
