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
from stages.support.files import Output
from stages.support.shards import Facts, ShardFunction, WithSetup, run_shards
from stages.support.stage import Context, Job
from stages.support.worker import Worker

if TYPE_CHECKING:
    from hiddenprobe.io.networks import LoadedNetwork
    from hiddenprobe.predictor.model import Predictor

SCORES = arrow.versioned("scores", 1, [("file", pa.string())])


class CheckpointFile(NamedTuple):
    name: str
    path: Path
    settings: Mapping[str, Any]


Networks = Sequence[CheckpointFile] | Location  # the second is a file of a zoo table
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
    from hiddenprobe.predictor.inference import OVERFLOWS, overflowed, raw_numbers, score

    names, refused = list[str](), list[str]()

    def usable() -> Iterator[LoadedNetwork]:
        try:
            for load in _loaders(predictor, networks):
                try:
                    loaded = load()
                except InputError as error:
                    refused.append(str(error))
                else:
                    names.append(loaded.name)
                    yield loaded
        except InputError as error:  # of a table as a whole
            refused.append(str(error))

    predictions = score(predictor, usable())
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

    if isinstance(networks, Location):
        yield from (partial(load_row, predictor, *row) for row in table.networks_in(networks))
    else:
        yield from (
            partial(load_for, predictor, checkpoint.path, checkpoint.name, checkpoint.settings)
            for checkpoint in networks
        )


def score_in_shards(job: Job[PredictSpec], context: Context, shards: Sequence[Networks]) -> Iterator[Scored]:
    """Yield each shard's result, in order. Those in the job's work folder are not scored again."""
    items = {f"{index:06d}": networks for index, networks in enumerate(shards)}
    function = WithSetup(partial(_set_up, job.config))
    for receipt in run_shards(job, context, function, items, "trace", publish=False).values():
        file = receipt.output.folder / "scores.parquet"
        rows = (
            arrow.read([file], SCORES, arrow.column_names(file))
            if receipt.facts["rows"]
            else SCORES.empty_table()
        )
        yield rows, receipt.facts["refused"]


def _set_up(config: PredictSpec, worker: Worker) -> ShardFunction:
    predictor = config.load().to(worker.device)

    def score_shard(name: str, networks: Networks, output: Output) -> Facts:
        rows, refused = score_networks(predictor, networks, config.embeddings)
        output.write("scores.parquet", rows)
        return {"rows": len(rows), "refused": refused}

    return score_shard
