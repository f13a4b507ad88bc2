"""MLflow: a run's artifacts and logged models, beside a file in which the driver has put its metrics.

A finished run's only checkpoint, if it has no step and is not called `best`, is from the last step.
"""

import ast
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from hiddenprobe.io.runs.logs import Logged, LogReader, Runs, hparams_in, mapping, metrics_in

NAME = "MLflow"
# It has the run's `params`, its `metrics` by name and then by step, whether it `has_finished`, and for the
# folder of each of its `models` the `step` and the `metrics` that were logged for that one.
RECORD = "mlflow_run.json"
LOGS = r"mlflow_run\.json"
STEP_IN_NAME = re.compile(r"(?:step|epoch|iter(?:ation)?|checkpoint)[=_-]?(\d{1,15})", re.IGNORECASE)


def run_of(checkpoint: Path, names_in: Callable[[Path], Collection[str]]) -> Path | None:
    above = (each.parent for each in checkpoint.parents if each.name in ("artifacts", "models"))
    return next((folder for folder in above if RECORD in names_in(folder)), None)


def read(runs: Runs, reader: LogReader) -> Iterator[tuple[Path, Logged]]:
    for run, checkpoints in runs.items():
        record = reader.json(run / RECORD)
        histories, models = mapping(record.get("metrics")), mapping(record.get("models"))
        hparams = hparams_in({name: _typed(text) for name, text in mapping(record.get("params")).items()})
        counts_steps = any(model["step"] for model in models.values())  # 0 is also the default
        for checkpoint in checkpoints:
            name = checkpoint.relative_to(run)
            model = models.get(name.parts[1], {}) if name.parts[0] == "models" else {}
            in_name = STEP_IN_NAME.findall(name.as_posix())
            step = model["step"] if model and counts_steps else int(in_name[-1]) if in_name else None
            if (
                step is None
                and len(checkpoints) == 1
                and record.get("has_finished")
                and "best" not in str(name)
            ):
                step = max((int(each) for history in histories.values() for each in history), default=None)
                # What was logged only once, at the default step, is about the whole run.
                values = {key: each["0"] for key, each in histories.items() if list(each) == ["0"]}
            else:
                values = {}
            values |= {key: each[str(step)] for key, each in histories.items() if str(step) in each}
            yield checkpoint, Logged(NAME, run, step, metrics_in(values | model.get("metrics", {})), hparams)


def _typed(text: str) -> Any:
    """MLflow keeps every parameter as the text that Python printed for it."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text
