"""Score checkpoints, or rows of a zoo table, with a saved predictor on a pool of actors."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source, in_shards
from hiddenprobe.predictor.ensemble import Ensemble
from hiddenprobe.predictor.score_table import SCORES, score_table
from stages.jobs.files import Output
from stages.jobs.shards import Facts, Streamed, run_shards
from stages.jobs.stage import Context, Job
from stages.workers.worker import Worker

SHARD_SIZE = 256  # checkpoints
# Reading and scoring may share a process. Both can run the one instance of a user's model, with hooks on it.
_running_user_code = threading.Lock()

ReadShard = tuple[list[LoadedNetwork], ReadingLog]
ScoredShard = tuple[pa.Table, ReadingLog]


@dataclass(frozen=True)
class PredictSpec:
    """Saved predictors, the import paths of any user code that they need, and the further columns wanted."""

    predictors: tuple[Location, ...]
    factory: str | None
    method: str | None
    embeddings: bool
    explain: bool

    def load(self) -> Ensemble:
        return Ensemble.load(self.predictors, self.factory, self.method)


def score_here(
    config: PredictSpec, predictor: Ensemble, sources: Sequence[Source], log: ReadingLog
) -> list[pa.Table]:
    return [
        score_table(predictor, predictor.read(shard, log), log, config.embeddings, config.explain)
        for shard in in_shards(sources, SHARD_SIZE)
    ]


def score_on_workers(
    job: Job[PredictSpec], context: Context, sources: Sequence[Source], log: ReadingLog
) -> list[pa.Table]:
    """Return the shards' scores, in order. One in the work folder is kept, unless it had a refusal."""
    shards = list(in_shards(sources, SHARD_SIZE))
    items = {f"{len(shards)}-{index:06d}": shard for index, shard in enumerate(shards)}
    function = Streamed(_Reader(job.config), partial(_set_up, job.config), _write)
    tables = []
    for receipt in run_shards(
        job, context, function, items, "trace", publish=False, redo_if="refusals"
    ).values():
        log.extend(ReadingLog(**receipt.facts))
        if receipt.output.rows("scores"):
            file = receipt.output.folder / "scores.parquet"
            tables.append(arrow.read([file], SCORES, arrow.column_names(file)))
    return tables


@dataclass
class _Reader:
    config: PredictSpec
    predictor: Ensemble | None = None  # on the CPU, only to say how networks are read

    def __call__(self, sources: list[Source]) -> ReadShard:
        log = ReadingLog()
        with _running_user_code:
            if self.predictor is None:
                self.predictor = self.config.load()
            return list(self.predictor.read(sources, log)), log


def _set_up(config: PredictSpec, worker: Worker) -> Callable[[ReadShard], ScoredShard]:
    with _running_user_code:
        predictor = config.load().to(worker.device)

    def score_shard(shard: ReadShard) -> ScoredShard:
        networks, log = shard
        with _running_user_code:
            return score_table(predictor, networks, log, config.embeddings, config.explain), log

    return score_shard


def _write(name: str, shard: ScoredShard, output: Output) -> Facts:
    rows, log = shard
    output.write("scores.parquet", rows)
    return asdict(log)
