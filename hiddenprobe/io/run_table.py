"""`read_runs`: a row for each checkpoint in a folder of training runs, with what was logged for it."""

import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from hiddenprobe.core import arrow, buckets
from hiddenprobe.core.errors import InputError, as_text
from hiddenprobe.core.paths import printable
from hiddenprobe.io.find import sources_in
from hiddenprobe.io.folders.search import is_training_file
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.places import Place
from hiddenprobe.io.runs.logs import NOTHING
from hiddenprobe.io.sources import Source
from hiddenprobe.networks import hparams, model_folders
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.registry import get_family

RUNS = arrow.versioned("runs", 1, [("file", pa.string()), ("group", pa.string()), ("step", pa.int64())])


def read_runs(source: str | os.PathLike[str]) -> pa.Table:
    """Read a folder that Lightning, transformers' Trainer, Ray or Keras Tuner wrote. No weights are read.

    Args:
        source: The folder, or an `s3://` or `gs://` prefix.

    Returns:
        A row for each checkpoint, in the order in which `fit` takes that folder's. It has `file` (within
        `source`), `group` (its run), `step`, each metric that was logged at that very step, and each
        hyperparameter as `hparams.<name>`. What is unknown is null.

    Raises:
        InputError: If there is no such folder.
    """
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"read_runs takes a folder, not {source!r:.60}.")
    log = ReadingLog()
    table = run_table(every_checkpoint(open_place(os.fsdecode(source)), log))
    for message in log.warnings():
        warnings.warn(as_text(message), stacklevel=2)
    return table


def open_place(address: str) -> Place:
    place = Place.of(address)
    if not place.top.is_dir() or (buckets.is_in_bucket(address) and not place.objects):
        raise InputError(f"{printable(address)}: there is no such folder.")
    return place


def every_checkpoint(place: Place, log: ReadingLog) -> list[Source]:
    """Return those of any family, with their logs. A Hugging Face model is its folder."""
    files = [file for file in place.search(get_family("mlp")).checkpoints if not is_training_file(file)]
    compressed = (
        [file for file in place.search(get_family("onnx")).checkpoints if file.suffix == ".gz"]
        if not files
        else []
    )
    holders = {folder for file in files for folder in file.parents[:2] if folder.is_relative_to(place.top)}
    models = {folder for folder in model_folders.among(holders) if _is_hugging_faces(folder)}
    parts = {part for folder in models for _, part in model_folders.sentence_modules(folder)} | models
    paths = sorted([*models, *compressed, *(file for file in files if file.parent not in parts)], key=str)
    names = {path: printable(path.relative_to(place.top).as_posix()) for path in paths}
    return sources_in(place, names, ArchitectureConfig(family="mlp"), log, with_logs=True)


def _is_hugging_faces(folder: Path) -> bool:
    config = model_folders.peek(model_folders.transformer_of(folder) / model_folders.CONFIG)
    is_known = model_folders.has_adapter(folder) or bool(config.keys() & {"model_type", "pretrained_cfg"})
    return is_known and bool(model_folders.weight_files(folder))


def run_table(sources: Sequence[Source]) -> pa.Table:
    logs = [source.logged or NOTHING for source in sources]
    own = [
        [source.name for source in sources],
        [source.group for source in sources],
        [logged.step for logged in logs],
    ]
    columns = {field.name: pa.array(values, field.type) for field, values in zip(RUNS, own, strict=True)}
    for name in sorted({name for logged in logs for name in logged.metrics}):
        title = f"metrics.{name}" if name in RUNS.names else printable(name)
        columns[title] = pa.array([logged.metrics.get(name) for logged in logs], pa.float64())
    for name in sorted({name for logged in logs for name in logged.hparams}):
        columns[hparams.PREFIX + printable(name)] = _column([logged.hparams.get(name) for logged in logs])
    return pa.table(columns, metadata=RUNS.metadata)


def _column(values: list[Any]) -> pa.Array:
    """Return the values in their own type, or as text if they have several."""
    kinds = {float if type(value) is int else type(value) for value in values if value is not None}
    try:
        if len(kinds) <= 1:
            return pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeError):
        pass
    texts = [value if isinstance(value, str | None) else json.dumps(value) for value in values]
    return pa.array([text and printable(text) for text in texts], pa.string())
