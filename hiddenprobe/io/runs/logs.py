"""What every layout gives, and the means that they share to read logs which may be cut short."""

import io
import json
import math
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.paths import printable
from hiddenprobe.io.archives import DAMAGED_FILE_ERRORS
from hiddenprobe.io.formats import pickles

MAX_LOG_BYTES = 2**28
MAX_PICKLE_BYTES = 2**25
MAX_VALUES, MAX_DEPTH = 1000, 6  # of one checkpoint's metrics, or of its hyperparameters
UNREADABLE = "logs that cannot be read, so that their checkpoints have no metrics from them"
TORN = "logs with a line that is cut short, which is left out"

Metrics = dict[str, float]


class Logged(NamedTuple):
    """What a run's logs say of one checkpoint."""

    layout: str
    run: Path | None  # the folder of the run that it belongs to, or that this one was resumed from
    step: int | None = None
    metrics: Mapping[str, float] = {}  # only those of that very step
    hparams: Mapping[str, Any] = {}
    own_run: Path | None = None  # its own run's folder, even if that run was resumed from another
    resumed_from: Path | None = None  # the run that its own says it continues


NOTHING = Logged("", None)


def run_names(logs: Sequence[Logged | None]) -> dict[Path | None, str]:
    """Return a name for each run that the logs mention: its path within the folder that holds them all."""
    folders = {run for each in logs if each for run in (each.run, each.own_run, each.resumed_from) if run}
    top = os.path.commonpath([folder.parent for folder in folders]) if folders else ""
    return {folder: printable(folder.relative_to(top).as_posix()) for folder in folders}


# The checkpoints in each run's folder.
Runs = Mapping[Path, list[Path]]


@dataclass
class LogReader:
    """Reads files of logs, and keeps what was wrong with them. One that is absent is empty.

    Attributes:
        open_checkpoint: Opens one wherever it really lies, for what it says of itself.
    """

    open_checkpoint: Callable[[Path], IO[bytes]] = lambda file: file.open("rb")
    is_remote: bool = False
    problems: list[tuple[str, Path]] = field(default_factory=list)

    def content(self, file: Path) -> bytes:
        try:
            if file.is_file() and file.stat().st_size <= MAX_LOG_BYTES:
                return file.read_bytes()
        except OSError:
            pass
        if file.exists():
            self.problems.append((f"{UNREADABLE} (the limit is {MAX_LOG_BYTES >> 20} MiB)", file))
        return b""

    def json(self, file: Path) -> dict[str, Any]:
        content = self.content(file)
        if (parsed := _json_object(content)) is None and content:
            self.problems.append((UNREADABLE, file))
        return parsed or {}

    def json_lines(self, file: Path) -> list[dict[str, Any]]:
        lines = [_json_object(line) for line in self.content(file).splitlines() if line.strip()]
        if None in lines:
            self.problems.append((TORN, file))
        return [line for line in lines if line is not None]

    def pickled(self, file: Path, is_checkpoint: bool = False) -> dict[Any, Any]:
        """Return a pickled dict, or an object's attributes, as plain data. No tensor is read."""
        with (
            suppress(*DAMAGED_FILE_ERRORS, OSError, ValueError, InputError, StopIteration, RuntimeError),
            self.open_checkpoint(file) if is_checkpoint else file.open("rb") as stream,
        ):
            if zipfile.is_zipfile(stream):
                archive = zipfile.ZipFile(stream)
                content = archive.open(
                    next(name for name in archive.namelist() if name.endswith("/data.pkl"))
                )
            else:
                content = stream
                stream.seek(0)
            return mapping(plain(pickles.load(io.BytesIO(content.read(MAX_PICKLE_BYTES)))))
        return {}


def _json_object(content: bytes) -> dict[str, Any] | None:
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def plain(value: Any) -> Any:
    """Return what a pickle describes: a class as its name, and an object as its attributes or its class."""
    if isinstance(value, pickles.GlobalName):
        return value.dotted.rpartition(".")[2]
    if isinstance(value, pickles.Call):
        is_record = isinstance(value.state, dict) and not value.name.startswith("torch.")
        return value.items or (value.state if is_record else value.name.rpartition(".")[2])
    return value


def mapping(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def records(value: Any) -> list[dict[Any, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def whole(value: Any) -> int | None:
    """Return a count, such as a step, or None if the value is no such thing."""
    is_count = type(value) in (int, float) and 0 <= value < 2**53 and value == int(value)
    return int(value) if is_count else None


def metrics_in(values: Mapping[Any, Any]) -> Metrics:
    """Return the finite numbers. One that is nested is named like "val/accuracy"."""
    leaves = islice(_leaves(values, "/"), MAX_VALUES)
    return {
        name: float(value)
        for name, value in leaves
        if type(value) in (int, float) and abs(value) < math.inf and abs(value) < 1e308
    }


def hparams_in(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the scalars, and the lists of those. One that is nested is named like "model.width"."""
    hparams = {}
    for name, value in islice(_leaves(values, "."), MAX_VALUES):
        items = [plain(item) for item in value[:MAX_VALUES]] if isinstance(value, list | tuple) else [value]
        if all(isinstance(item, str | int | float | None) for item in items):
            hparams[name] = items if isinstance(value, list | tuple) else value
    return hparams


def _leaves(values: Mapping[Any, Any], separator: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    for key, stored in values.items():
        value = plain(stored)
        if isinstance(value, dict) and value and depth < MAX_DEPTH:
            yield from (
                (f"{key}{separator}{name}", leaf) for name, leaf in _leaves(value, separator, depth + 1)
            )
        else:
            yield str(key), value
