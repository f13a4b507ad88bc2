"""Lightning: `version_N/checkpoints/*.ckpt`, `hparams.yaml`, and `metrics.csv` or TensorBoard's events.

A version that starts at a later epoch counts as resumed from the latest one that has its hyperparameters
and reached that epoch. Of `x.ckpt` and `x-v1.ckpt` neither has metrics: the log does not say which is
whose.
"""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hiddenprobe.io.runs.events import read_events
from hiddenprobe.io.runs.logs import (
    TORN,
    UNREADABLE,
    Logged,
    LogReader,
    Metrics,
    Runs,
    hparams_in,
    mapping,
    metrics_in,
    plain,
    whole,
)

NAME = "Lightning"
LOGS = r"metrics\.csv|hparams\.yaml|events\.out\.tfevents\..*"
MAX_YAML_NESTING = 5000  # brackets and dashes. The parser follows each with a call in C.


class _HparamsLoader(yaml.CSafeLoader):
    """Takes a Python object for its fields or its name, and builds none."""


def _described(loader: Any, tag: str, node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return loader.construct_sequence(node)
    if isinstance(node, yaml.MappingNode) and not tag.partition(":")[2].startswith("torch."):
        return loader.construct_mapping(node)
    return tag.rpartition(".")[2]


_HparamsLoader.add_multi_constructor("tag:yaml.org,2002:python/", _described)


class _Run(NamedTuple):
    folder: Path
    by_step: dict[int, Metrics]  # each with its "epoch"
    hparams: dict[str, Any]

    @property
    def epochs(self) -> list[float]:
        return [metrics["epoch"] for metrics in self.by_step.values() if "epoch" in metrics]


def run_of(checkpoint: Path, names_in: Callable[[Path], Collection[str]]) -> Path | None:
    if checkpoint.suffix != ".ckpt":
        return None
    # A metric such as "val/loss" in the name of a checkpoint makes a folder of a part of that name.
    candidates = [
        checkpoint.parent,
        *(each.parent for each in checkpoint.parents[:3] if each.name == "checkpoints"),
    ]
    for folder in candidates:
        if "hparams.yaml" in names_in(folder) or re.fullmatch(r"version_\d+", folder.name):
            return folder
    return None


def read(runs: Runs, reader: LogReader) -> Iterator[tuple[Path, Logged]]:
    versions = [_Run(folder, _by_step(folder, reader), _hparams(folder, reader)) for folder in runs]
    first_of = _resumed_from(versions)
    for folder, by_step, hparams in versions:
        # `x.ckpt` and `x-v1.ckpt` are from two attempts, and the log does not say which is whose.
        repeated = {
            re.sub(r"-v\d+$", "", each.stem) for each in runs[folder] if re.search(r"-v\d+$", each.stem)
        }
        for checkpoint in runs[folder]:
            logged, epoch, batches = describe(checkpoint, reader)
            # A step's metrics are logged before `global_step` counts it.
            metrics = by_step.get((batches or 0) - 1, {})
            is_ambiguous = re.sub(r"-v\d+$", "", checkpoint.stem) in repeated - {"last"}
            if is_ambiguous or (epoch is not None and metrics.get("epoch", epoch) != epoch):
                metrics = {}
            own = metrics_in(
                {name: value for name, value in metrics.items() if name != "hp_metric" or value != -1}
            )
            yield checkpoint, Logged(NAME, first_of[folder], logged.step, own, hparams or logged.hparams)


def describe(checkpoint: Path, reader: LogReader) -> tuple[Logged, int | None, int | None]:
    """Return what a checkpoint says of itself, its epoch, and the batches that it had stepped on."""
    named = re.search(r"epoch=(\d+).*step=(\d+)", checkpoint.name)
    saved = {} if named and reader.is_remote else reader.pickled(checkpoint, is_checkpoint=True)
    epoch, step = whole(saved.get("epoch")), whole(saved.get("global_step"))
    if named and step is None:
        epoch, step = map(int, named.groups())
    elif (
        str(saved.get("pytorch-lightning_version")) < "1.6" and epoch
    ):  # which counted the epochs that were done
        epoch -= 1
    optimisers = saved.get("optimizer_states")  # `global_step` counts the steps of each
    batches = step and step // max(1, len(optimisers) if isinstance(optimisers, list) else 1)
    return (
        Logged(NAME, None, step, {}, hparams_in(mapping(plain(saved.get("hyper_parameters"))))),
        epoch,
        batches,
    )


def _by_step(folder: Path, reader: LogReader) -> dict[int, Metrics]:
    events = [
        event for file in sorted(folder.glob("events.out.tfevents.*")) for event in read_events(file, reader)
    ]
    by_step = defaultdict[int, Metrics](dict)
    for step, metrics in [*events, *_csv_rows(folder / "metrics.csv", reader)]:
        by_step[step].update(metrics)
    return by_step


def _csv_rows(file: Path, reader: LogReader) -> Iterator[tuple[int, Metrics]]:
    text = reader.content(file).decode("utf-8-sig", "replace")
    if text and not text.endswith(("\n", "\r")):  # what is there of its last number could be any other
        reader.problems.append((TORN, file))
        text = text.rpartition("\n")[0]
    try:
        header, *rows = [*csv.reader(io.StringIO(text, newline=""))] or [[]]
    except csv.Error:
        header, rows = ["unreadable"], []
    if header and "step" not in header:
        reader.problems.append((UNREADABLE, file))
    for row in (row for row in rows if len(row) == len(header)):
        metrics = {}
        for name, cell in zip(header, row, strict=True):
            if cell:
                with suppress(ValueError):
                    metrics[name] = float(cell)
        if (step := whole(metrics.pop("step", None))) is not None:
            yield step, metrics


def _hparams(folder: Path, reader: LogReader) -> dict[str, Any]:
    content = reader.content(folder / "hparams.yaml")
    try:
        if sum(map(content.count, (b"[", b"{", b"- ", b": "))) > MAX_YAML_NESTING:
            raise yaml.YAMLError
        return hparams_in(mapping(yaml.load(content, _HparamsLoader)))
    except (yaml.YAMLError, ValueError, RecursionError):
        reader.problems.append(("hyperparameters that cannot be read", folder / "hparams.yaml"))
        return {}


def _resumed_from(versions: list[_Run]) -> dict[Path, Path]:
    """Return each version's first. Lightning does not say so, but a resumed run starts at a later epoch.

    It goes on from the latest earlier version that has the same hyperparameters and reached that epoch.
    """
    first_of: dict[Path, Path] = {}
    latest = defaultdict[tuple[Path, str], dict[tuple[float, float], Path]](dict)  # by first and last epoch
    for run in sorted(versions, key=lambda run: (len(run.folder.name), run.folder.name)):
        first_of[run.folder], alike = run.folder, latest[run.folder.parent, repr(run.hparams)]
        if epochs := run.epochs:
            start, end = min(epochs), max(epochs)
            stopped_there = [
                folder for (first, last), folder in alike.items() if first < start and 0 <= start - last <= 1
            ]
            passed_it = [folder for (first, last), folder in alike.items() if first < start <= last]
            if parents := stopped_there or passed_it:
                first_of[run.folder] = first_of[parents[-1]]
            alike.pop((start, end), None)
            alike[start, end] = run.folder
    return first_of
