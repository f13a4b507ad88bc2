"""Score checkpoints, or rows of a zoo table, with a saved predictor: here, or on a pool of actors."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.zoo import table
from stages.support.files import Output
from stages.support.shards import Facts, Streamed, run_shards
from stages.support.stage import Context, Job
from stages.support.worker import Worker

if TYPE_CHECKING:
    from hiddenprobe.io.networks import LoadedNetwork
    from hiddenprobe.predictor.model import Predictor

SCORES = arrow.versioned("scores", 1, [("file", pa.string())])
SHARD_BYTES, MAX_SHARD_ROWS = 16 * 2**20, 1024
# Reading and scoring may share a process. Both can run the one instance of a user's model, with hooks on it.
_running_user_code = threading.Lock()


class CheckpointFile(NamedTuple):
    name: str
    path: Path
    settings: Mapping[str, Any]


class TableRows(NamedTuple):
    """Rows of one file of a zoo table. By default all of them."""

    file: Location
    start: int = 0
    stop: int = sys.maxsize


Networks = list[CheckpointFile] | TableRows
Scored = tuple[pa.Table, list[str]]  # the scores, and a message for each network that was refused


@dataclass(frozen=True)
class PredictSpec:
    """A saved predictor, with the import paths of any user code that it needs."""

    predictor: Location
    factory: str | None
    method: str | None
    embeddings: bool

    def load(self) -> Predictor:
        from hiddenprobe.predictor import saved

        return saved.load(self.predictor, self.factory, self.method)


def score_networks(predictor: Predictor, networks: Networks, embeddings: bool) -> Scored:
    refused: list[str] = []
    return _score_loaded(predictor, embeddings, _load_usable(predictor, networks, refused), refused)


def _load_usable(predictor: Predictor, networks: Networks, refused: list[str]) -> Iterator[LoadedNetwork]:
    """Yield the networks that the predictor can read, and add to `refused` why it cannot read the others."""
    try:
        for load in _loaders(predictor, networks):
            try:
                yield load()
            except InputError as error:
                refused.append(str(error))
    except InputError as error:  # of a table as a whole
        refused.append(str(error))


def _score_loaded(
    predictor: Predictor, embeddings: bool, networks: Iterable[LoadedNetwork], refused: list[str]
) -> Scored:
    from hiddenprobe.predictor.inference import OVERFLOWS, overflowed, raw_numbers, score

    names: list[str] = []

    def noting_names() -> Iterator[LoadedNetwork]:
        for network in networks:
            names.append(network.name)
            yield network

    predictions = score(predictor, noting_names())
    columns: dict[str, Any] = {"file": pa.array(names, pa.string()), "prediction": predictions.values}
    for index, name in enumerate(predictor.zoo.classes or ()):
        columns[f"probability_{name}"] = raw_numbers(predictions)[:, index]
    columns["unfamiliar"] = predictions.unfamiliar
    if embeddings:
        columns["embedding"] = arrow.lists(list(predictions.embeddings), pa.float32())
    has_overflowed = overflowed(predictions)
    refused += [f"{names[row]}: {OVERFLOWS}." for row in np.flatnonzero(has_overflowed)]
    return pa.table(columns, metadata=SCORES.metadata).filter(~has_overflowed), refused


def _loaders(predictor: Predictor, networks: Networks) -> Iterator[partial[LoadedNetwork]]:
    from hiddenprobe.predictor.inference import load_for, load_row

    if isinstance(networks, TableRows):
        yield from (partial(load_row, predictor, *row) for row in table.networks_in(*networks))
    else:
        yield from (
            partial(load_for, predictor, checkpoint.path, checkpoint.name, checkpoint.settings)
            for checkpoint in networks
        )


def score_in_shards(job: Job[PredictSpec], context: Context, shards: Sequence[Networks]) -> Iterator[Scored]:
    """Yield each shard's result, in order. Those in the job's work folder are not scored again."""
    parts = [part for networks in shards for part in _cut(networks)]
    items = {f"{len(parts)}-{index:06d}": networks for index, networks in enumerate(parts)}
    function = Streamed(_Reader(job.config), partial(_set_up, job.config), _write)
    for receipt in run_shards(job, context, function, items, "trace", publish=False).values():
        file = receipt.output.folder / "scores.parquet"
        rows = (
            arrow.read([file], SCORES, arrow.column_names(file))
            if receipt.facts["rows"]
            else SCORES.empty_table()
        )
        yield rows, receipt.facts["refused"]


def _cut(networks: Networks) -> list[Networks]:
    """Cut a table's file into shards of about SHARD_BYTES, so that many actors can share a single file."""
    if not isinstance(networks, TableRows) or not arrow.has_format(networks.file, table.SCHEMA):
        return [networks]  # a file that is no table is left for a worker to refuse by name
    rows = arrow.row_count(networks.file)
    step = max(1, min(MAX_SHARD_ROWS, rows * SHARD_BYTES // (networks.file.size() or 1)))
    return [TableRows(networks.file, start, start + step) for start in range(0, rows, step)]


@dataclass
class _Reader:
    config: PredictSpec
    predictor: Predictor | None = None  # on the CPU, only to say how networks are read

    def __call__(self, networks: Networks) -> tuple[list[LoadedNetwork], list[str]]:
        refused: list[str] = []
        with _running_user_code:
            if self.predictor is None:
                self.predictor = self.config.load()
            return list(_load_usable(self.predictor, networks, refused)), refused


def _set_up(config: PredictSpec, worker: Worker) -> Callable[[tuple[list[LoadedNetwork], list[str]]], Scored]:
    with _running_user_code:
        predictor = config.load().to(worker.device)

    def score_shard(loaded: tuple[list[LoadedNetwork], list[str]]) -> Scored:
        with _running_user_code:
            return _score_loaded(predictor, config.embeddings, *loaded)

    return score_shard


def _write(name: str, scored: Scored, output: Output) -> Facts:
    rows, refused = scored
    output.write("scores.parquet", rows)
    return {"rows": len(rows), "refused": refused}
