"""The Trainer of transformers: `checkpoint-N/`, each with the run's history in `trainer_state.json`.

The final model may be the best or the last, so it has no step and no metrics.
"""

import re
from collections.abc import Callable, Collection, Iterator
from itertools import takewhile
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

NAME = "transformers' Trainer"
STATE = "trainer_state.json"
LOGS = r"trainer_state\.json|training_args\.bin"
CHECKPOINT = re.compile(r"checkpoint-(\d+)")
ARGUMENTS = (
    "learning_rate",
    "weight_decay",
    "warmup_steps",
    "per_device_train_batch_size",
    "num_train_epochs",
    "seed",
)
OF_ADAPTER = ("r", "lora_alpha", "lora_dropout", "base_model_name_or_path")


def run_of(checkpoint: Path, names_in: Callable[[Path], Collection[str]]) -> Path | None:
    folder = _folder_of(checkpoint)
    names = names_in(folder)
    # One that is still being written has no state yet.
    if CHECKPOINT.fullmatch(folder.name) and _is_trainers(folder.parent, names_in):
        return folder.parent
    return (
        folder
        if STATE in names or ("training_args.bin" in names and _is_trainers(folder, names_in))
        else None
    )


def _is_trainers(folder: Path, names_in: Callable[[Path], Collection[str]]) -> bool:
    return any(STATE in names_in(folder / name) for name in names_in(folder) if CHECKPOINT.fullmatch(name))


def _folder_of(checkpoint: Path) -> Path:
    return checkpoint if checkpoint.is_dir() else checkpoint.parent


def read(runs: Runs, reader: LogReader) -> Iterator[tuple[Path, Logged]]:
    run_that_began = dict[str, Path]()  # by its first entry, which a resumed run repeats
    for run, checkpoints in sorted(runs.items()):
        states = {folder: reader.json(folder / STATE) for folder in {run, *map(_folder_of, checkpoints)}}
        histories = {folder: _training_history(state) for folder, state in states.items()}
        longest_first = sorted(histories.values(), key=len, reverse=True)
        beginning = next((repr(entry) for entry in longest_first[0] if entry.get("step")), None)
        group = run_that_began.setdefault(beginning, run) if beginning else run
        for checkpoint in checkpoints:
            folder = _folder_of(checkpoint)
            state, own = states[folder], histories[folder]
            step = _step_of(folder, state)
            # An evaluation may follow the save at the same step, and then only later histories have it.
            history = next(each for each in longest_first if each[: len(own)] == own) if state else []
            yield (
                checkpoint,
                Logged(NAME, group, step, _metrics_at(step, history), _hparams(folder, state, reader)),
            )


def _training_history(state: dict[str, Any]) -> list[dict[str, Any]]:
    """What follows the summary of training may be about the best checkpoint, under the last one's step."""
    return list(takewhile(lambda entry: "train_runtime" not in entry, records(state.get("log_history"))))


def _step_of(folder: Path, state: dict[str, Any]) -> int | None:
    if named := CHECKPOINT.fullmatch(folder.name):
        return whole(state.get("global_step", int(named[1])))
    # A final model may be the last or the best.
    has_ended = len(_training_history(state)) < len(records(state.get("log_history")))
    return None if has_ended and state.get("best_model_checkpoint") else whole(state.get("global_step"))


def _metrics_at(step: int | None, history: list[dict[str, Any]]) -> Metrics:
    metrics: Metrics = {}
    for entry in (entry for entry in history if step is not None and entry.get("step") == step):
        # `evaluate` gives a dict, so that `eval_accuracy` is often {"accuracy": 0.85}.
        values = {
            name: next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else value
            for name, value in entry.items()
        }
        metrics |= metrics_in(values)
    metrics.pop("step", None)
    return metrics


def _hparams(folder: Path, state: dict[str, Any], reader: LogReader) -> dict[str, Any]:
    arguments, adapter = (
        reader.pickled(folder / "training_args.bin"),
        reader.json(folder / "adapter_config.json"),
    )
    return hparams_in(
        {name: arguments[name] for name in ARGUMENTS if name in arguments}
        | {name: adapter[name] for name in OF_ADAPTER if name in adapter}
        | mapping(state.get("trial_params"))
    )
