"""Score checkpoints, or rows of a zoo table, with a saved predictor: here, or on a pool of actors."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.folders.strays import reason_to_skip
from hiddenprobe.predictor.columns import effect_columns, prediction_columns
from hiddenprobe.zoo import table
from stages.jobs.files import Output
from stages.jobs.shards import Facts, Streamed, run_shards
from stages.jobs.stage import Context, Job
from stages.workers.worker import Worker

if TYPE_CHECKING:
    from hiddenprobe.io.networks import LoadedNetwork
    from hiddenprobe.predictor.ensemble import Ensemble

SCORES = arrow.versioned("scores", 1, [("file", pa.string())])
SHARD_BYTES, MAX_SHARD_ROWS = 16 * 2**20, 1024
# Reading and scoring may share a process. Both can run the one instance of a user's model, with hooks on it.
_running_user_code = threading.Lock()


class CheckpointFile(NamedTuple):
    name: str
    path: Path
    settings: Mapping[str, Any]
    in_folder: bool = False  # whether a search found it, so that it need not be a network

    def reason_to_skip(self) -> str | None:
        """Return why it is no error that this file could not be loaded, if it is none."""
        return reason_to_skip(self.path) if self.in_folder else None


class TableRows(NamedTuple):
    """Rows of one file of a zoo table. By default all of them."""

    file: Location
    start: int = 0
    stop: int = sys.maxsize


Networks = list[CheckpointFile] | TableRows


@dataclass
class Messages:
    """What the user must be told of a shard's networks."""

    refused: list[str] = field(default_factory=list)  # a message for each that could not be scored
    # A file's name, and the remarks on how it was read or why it was skipped.
    remarks: list[tuple[str, Sequence[str]]] = field(default_factory=list)


Scored = tuple[pa.Table, Messages]


@dataclass(frozen=True)
class PredictSpec:
    """Saved predictors, the import paths of any user code that they need, and the further columns wanted."""

    predictors: tuple[Location, ...]
    factory: str | None
    method: str | None
    embeddings: bool
    explain: bool

    def load(self) -> Ensemble:
        from hiddenprobe.predictor.ensemble import Ensemble

        return Ensemble.load(self.predictors, self.factory, self.method)


def score_networks(predictor: Ensemble, networks: Networks, config: PredictSpec) -> Scored:
    messages = Messages()
    return _score_loaded(predictor, config, _load_usable(predictor, networks, messages), messages)


def _load_usable(predictor: Ensemble, networks: Networks, messages: Messages) -> Iterator[LoadedNetwork]:
    """Yield the networks that the predictor can read, and add to `messages` why it cannot read the others."""
    if isinstance(networks, TableRows):
        return _load_rows(predictor, networks, messages)
    return _load_files(predictor, networks, messages)


def _load_rows(predictor: Ensemble, rows: TableRows, messages: Messages) -> Iterator[LoadedNetwork]:
    try:
        for row in table.networks_in(*rows):
            try:
                yield predictor.read_row(*row)
            except InputError as error:
                messages.refused.append(str(error))
    except InputError as error:  # of the table as a whole
        messages.refused.append(str(error))


def _load_files(
    predictor: Ensemble, files: list[CheckpointFile], messages: Messages
) -> Iterator[LoadedNetwork]:
    for file in files:
        try:
            network = predictor.read(file.path, file.name, file.settings)
        except InputError as error:
            if reason := file.reason_to_skip():
                messages.remarks.append((file.name, [reason]))
            else:
                messages.refused.append(str(error))
            continue
        if network.remarks:
            messages.remarks.append((file.name, network.remarks))
        yield network


def _score_loaded(
    predictor: Ensemble, config: PredictSpec, networks: Iterable[LoadedNetwork], messages: Messages
) -> Scored:
    from hiddenprobe.predictor.inference import OVERFLOWS, explain, overflowed

    names: list[str] = []

    def noting_names() -> Iterator[LoadedNetwork]:
        for network in networks:
            names.append(network.name)
            yield network

    networks = list(networks) if config.explain else networks
    predictions, task = predictor.score(noting_names()), predictor.first.task
    columns = {"file": pa.array(names, pa.string()), **prediction_columns(task, predictions)}
    if config.explain and names:
        columns |= effect_columns(task, explain(predictor.first, networks))
    if config.embeddings:
        columns["embedding"] = arrow.lists(list(predictions.embeddings), pa.float32())
    has_overflowed = overflowed(predictions)
    messages.refused += [f"{names[row]}: {OVERFLOWS}." for row in np.flatnonzero(has_overflowed)]
    return pa.table(columns, metadata=SCORES.metadata).filter(~has_overflowed), messages


def score_in_shards(job: Job[PredictSpec], context: Context, shards: Sequence[Networks]) -> Iterator[Scored]:
    """Yield each shard's result, in order. Those in the job's work folder are not scored again."""
    parts = [part for networks in shards for part in cut_into_shards(networks)]
    items = {f"{len(parts)}-{index:06d}": networks for index, networks in enumerate(parts)}
    function = Streamed(_Reader(job.config), partial(_set_up, job.config), _write)
    for receipt in run_shards(
        job, context, function, items, "trace", publish=False, redo_if="refused"
    ).values():
        file = receipt.output.folder / "scores.parquet"
        rows = (
            arrow.read([file], SCORES, arrow.column_names(file))
            if receipt.facts["rows"]
            else SCORES.empty_table()
        )
        yield rows, Messages(receipt.facts["refused"], receipt.facts.get("remarks", []))


def cut_into_shards(networks: Networks) -> list[Networks]:
    """Cut a table's file into shards of about SHARD_BYTES, so that many actors can share a single file."""
    if not isinstance(networks, TableRows) or not arrow.has_format(networks.file, table.SCHEMA):
        return [networks]  # a file that is no table is left for a worker to refuse by name
    rows = arrow.row_count(networks.file)
    step = max(1, min(MAX_SHARD_ROWS, rows * SHARD_BYTES // (networks.file.size() or 1)))
    return [TableRows(networks.file, start, start + step) for start in range(0, rows, step)]


@dataclass
class _Reader:
    config: PredictSpec
    predictor: Ensemble | None = None  # on the CPU, only to say how networks are read

    def __call__(self, networks: Networks) -> tuple[list[LoadedNetwork], Messages]:
        messages = Messages()
        with _running_user_code:
            if self.predictor is None:
                self.predictor = self.config.load()
            return list(_load_usable(self.predictor, networks, messages)), messages


def _set_up(config: PredictSpec, worker: Worker) -> Callable[[tuple[list[LoadedNetwork], Messages]], Scored]:
    with _running_user_code:
        predictor = config.load().to(worker.device)

    def score_shard(loaded: tuple[list[LoadedNetwork], Messages]) -> Scored:
        with _running_user_code:
            return _score_loaded(predictor, config, *loaded)

    return score_shard


def _write(name: str, scored: Scored, output: Output) -> Facts:
    rows, messages = scored
    output.write("scores.parquet", rows)
    return {"rows": len(rows), "refused": messages.refused, "remarks": messages.remarks}
