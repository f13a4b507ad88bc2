"""Score checkpoints, or rows of a zoo table, with a saved predictor: here, or on a pool of actors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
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
from stages.support import devices
from stages.support.files import Output, Summary
from stages.support.resources import Request
from stages.support.shards import Pool, Work, finish_shards
from stages.support.stage import Context, Job

if TYPE_CHECKING:
    from hiddenprobe.io.networks import LoadedNetwork
    from hiddenprobe.predictor.model import Predictor

SCORES = arrow.versioned("scores", 1, [("file", pa.string())])


class Checkpoint(NamedTuple):
    name: str
    path: Path
    settings: Mapping[str, Any]


Piece = Sequence[Checkpoint] | Location  # the second is a file of a zoo table
Scored = tuple[pa.Table, list[str]]  # and why each of the others was refused


@dataclass(frozen=True)
class Order:
    predictor: Location
    factory: str | None
    method: str | None
    embeddings: bool

    def load(self) -> Predictor:
        from hiddenprobe.predictor import saved

        return saved.load(self.predictor, self.factory, self.method)


def score_piece(predictor: Predictor, piece: Piece, embeddings: bool) -> Scored:
    from hiddenprobe.predictor.inference import OVERFLOWS, overflowed, raw_numbers, score

    names, refused = list[str](), list[str]()

    def usable() -> Iterator[LoadedNetwork]:
        try:
            for load in _loaders(predictor, piece):
                try:
                    loaded = load()
                except InputError as error:
                    refused.append(str(error))
                else:
                    names.append(loaded.name)
                    yield loaded
        except InputError as error:  # of a table as a whole
            refused.append(str(error))

    found = score(predictor, usable())
    columns: dict[str, Any] = {"file": pa.array(names, pa.string()), "prediction": found.values}
    for index, name in enumerate(predictor.zoo.classes or ()):
        columns[f"probability_{name}"] = raw_numbers(found)[:, index]
    columns["unfamiliar"] = found.unfamiliar
    if embeddings:
        columns["embedding"] = arrow.lists(list(found.embeddings), pa.float32())
    meaningless = overflowed(found)
    refused += [f"{names[row]}: {OVERFLOWS}." for row in np.flatnonzero(meaningless)]
    return pa.table(columns, metadata=SCORES.metadata).filter(~meaningless), refused


def _loaders(predictor: Predictor, piece: Piece) -> Iterator[partial[LoadedNetwork]]:
    from hiddenprobe.predictor.inference import load_for, load_row

    if isinstance(piece, Location):
        yield from (partial(load_row, predictor, *row) for row in table.networks_in(piece))
    else:
        yield from (partial(load_for, predictor, each.path, each.name, each.settings) for each in piece)


def score_on_ray(job: Job[Order], context: Context, pieces: Sequence[Piece]) -> Iterator[Scored]:
    """Each piece's result, in order. Those in the job's work folder are not scored again."""
    request = context.resources.request("trace")
    shards = {f"{index:06d}": piece for index, piece in enumerate(pieces)}
    for output, facts in finish_shards(
        job, context, Pool(partial(_start, job.config, request)), shards, request
    ).values():
        file = output.folder / "scores.parquet"
        rows = arrow.read([file], SCORES, arrow.column_names(file)) if facts["rows"] else SCORES.empty_table()
        yield rows, facts["refused"]


def _start(order: Order, request: Request) -> Work:
    predictor = order.load().to(devices.claim_device(request))

    def work(name: str, piece: Piece, output: Output) -> Summary:
        rows, refused = score_piece(predictor, piece, order.embeddings)
        output.write("scores.parquet", rows)
        return {"rows": len(rows), "refused": refused}

    return work
