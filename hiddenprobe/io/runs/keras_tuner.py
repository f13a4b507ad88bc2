"""Keras Tuner: `trial_N/checkpoint.weights.h5`, which has the weights of the best epoch in `trial.json`."""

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

NAME = "Keras Tuner"
LOGS = r"trial\.json|build_config\.json"


def run_of(checkpoint: Path, names_in: Callable[[Path], Collection[str]]) -> Path | None:
    is_trial = checkpoint.parent.name.startswith("trial_") and "trial.json" in names_in(checkpoint.parent)
    return checkpoint.parent if is_trial else None


def read(runs: Runs, reader: LogReader) -> Iterator[tuple[Path, Logged]]:
    trials: dict[Path, dict[str, Any]] = {}

    def values_of(run: Path) -> dict[str, Any]:
        if run not in trials:
            trials[run] = reader.json(run / "trial.json")
        return mapping(mapping(trials[run].get("hyperparameters")).get("values"))

    for run, checkpoints in runs.items():
        lineage = [run]  # Hyperband resumes its best trials under new numbers
        while (parent := str(values_of(lineage[-1]).get("tuner/trial_id", ""))).isalnum():
            if run.with_name(f"trial_{parent}") in lineage:
                break
            lineage.append(run.with_name(f"trial_{parent}"))
        values, best_step = values_of(run), whole(trials[run].get("best_step"))
        has_ended = trials[run].get("status") == "COMPLETED" and best_step is not None
        step = (whole(values.get("tuner/initial_epoch")) or 0) + (best_step or 0) if has_ended else None
        hparams = hparams_in(_input_shape(run, reader) | values)
        metrics = _metrics(trials[run], best_step) if has_ended else {}
        logged = Logged(NAME, lineage[-1], step, metrics, hparams, resumed_from=next(iter(lineage[1:]), None))
        for checkpoint in checkpoints:  # any other was saved by the user's own code, at an unknown time
            is_best = checkpoint.name.startswith("checkpoint")
            yield checkpoint, logged if is_best else logged._replace(step=None, metrics={})


def _metrics(trial: dict[str, Any], best_step: int | None) -> Metrics:
    values = {"score": trial.get("score")}
    for name, history in mapping(mapping(trial.get("metrics")).get("metrics")).items():
        for observation in records(mapping(history).get("observations")):
            seen = observation.get("value")
            if observation.get("step") == best_step and isinstance(seen, list) and len(seen) == 1:
                values[name] = seen[0]
    return metrics_in(values)


def _input_shape(run: Path, reader: LogReader) -> dict[str, Any]:
    """Return it without the batch, and for an image with its channels first."""
    shape = reader.json(run / "build_config.json").get("input_shape")
    if not isinstance(shape, list) or len(shape) < 2 or not all(map(whole, shape[1:])):
        return {}
    return {"input_shape": [shape[3], *shape[1:3]] if len(shape) == 4 else shape[1:]}
