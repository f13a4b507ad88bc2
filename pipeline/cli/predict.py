"""The `predict` command."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from hiddenprobe.core import user_code
from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.keys import digest
from hiddenprobe.core.paths import absolute_path, expand_home, printable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.label_tables import read_label_table
from hiddenprobe.networks.registry import changed_config
from pipeline.cli.network_files import find_networks
from pipeline.cli.score_files import check_replaceable, write_scores
from pipeline.cluster import connection, preflight
from pipeline.planning.fingerprints import fingerprints
from pipeline.store.roots import driver_folder, open_root
from pipeline.terminal import Terminal
from stages import predict
from stages.executors.on_ray import RayExecutor
from stages.predict import Networks, PredictJob, Scored
from stages.support.failures import RemoteFailure
from stages.support.files import Output
from stages.support.resources import Resources
from stages.support.stage import Job

NAMED = 20  # networks that a warning or an error lists


@dataclass(frozen=True)
class PredictArguments:
    predictor: str
    paths: Sequence[str]
    output: str | None
    overwrite: bool
    factory: str | None
    method: str | None
    changes: Mapping[str, Any]
    settings: str | None
    embeddings: bool
    distributed: bool
    address: str | None


def run_predict(arguments: PredictArguments) -> None:
    """What can be scored is, and then any refusal is an error."""
    output, terminal = _output(arguments), Terminal()
    user_code.search([Path.cwd()])
    job_config = PredictJob(
        Location.of(arguments.predictor), arguments.factory, arguments.method, arguments.embeddings
    )
    predictor = job_config.load()
    if arguments.embeddings and not list(predictor.parameters()):
        raise InputError(f"--embeddings: '{predictor.method.name}' makes none.")
    config = predictor.zoo.config
    changed_config(config, arguments.changes, "--set")
    sheet = read_label_table(expand_home(arguments.settings), ["file"]) if arguments.settings else None
    shards, warnings = find_networks(arguments.paths, arguments.changes, sheet, config.family)
    if arguments.factory and not config.import_path:
        warnings.append(f"--factory is not used: the predictor reads the family {config.family}.")
    if arguments.method and not predictor.method.import_path:
        warnings.append(f"--method is not used: the predictor's method is '{predictor.method.name}'.")
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    with ExitStack() as stack:
        if arguments.distributed and output:
            results = _on_ray(job_config, shards, output, arguments.address, terminal, stack)
        else:
            results = [predict.score_networks(predictor, shard, arguments.embeddings) for shard in shards]
        if tables := [rows for rows, _ in results if len(rows)]:
            _show(pa.concat_tables(tables), output, terminal)
    if refused := [reason for _, reasons in results for reason in reasons]:
        more = [f"... and {len(refused) - NAMED:,} more."] * (len(refused) > NAMED)
        raise InputError("\n".join([f"{len(refused):,} could not be scored:", *refused[:NAMED], *more]))


def _output(arguments: PredictArguments) -> Location | None:
    name = (arguments.output or "").lower()
    if arguments.distributed and not name.endswith(".parquet"):
        raise InputError("--distributed needs --output FILE.parquet, on storage that every node sees.")
    if arguments.address and not arguments.distributed:
        raise InputError("--address goes with --distributed.")
    if not arguments.output:
        if arguments.embeddings:
            raise InputError("--embeddings needs --output.")
        return None
    if not name.endswith((".csv", ".parquet")):
        raise InputError(f"--output: '{arguments.output}' must end in .csv or .parquet.")
    output = Location.of(arguments.output)
    for given in [*arguments.paths, *filter(None, [arguments.settings])]:
        if str(output) == (given if "://" in given else str(absolute_path(given))):
            raise InputError(f"--output: {output} is one of the inputs.")
    check_replaceable(output, arguments.overwrite)
    return output


class _Context:
    def __init__(self, terminal: Terminal, scratch: Location) -> None:
        self.terminal, self.scratch, self.resources = terminal, scratch, Resources()
        self.executor = RayExecutor(self.resources, scratch)

    def log(self, text: str) -> None:
        self.terminal.log(text)

    def progress(self, job: Job[Any], done: float, note: str) -> None:
        self.terminal.progress(job.name, done, note)

    def track(self, *arguments: Any, **options: Any) -> None:
        """Scoring has no learning curve."""


def _on_ray(
    job_config: PredictJob,
    shards: list[Networks],
    output: Location,
    address: str | None,
    terminal: Terminal,
    stack: ExitStack,
) -> list[Scored]:
    """Finished pieces wait beside the output, so the same command goes on from them after a crash."""
    paths = [each.path for shard in shards if not isinstance(shard, Location) for each in shard]
    weights = job_config.predictor / "weights.safetensors"
    prints = fingerprints(list(filter(os.path.isfile, paths)), "predict")  # a worker names any other
    stamp = digest([job_config, digest(weights.read()), shards, prints])
    work = open_root(f"{output}.work-{stamp}")
    log = driver_folder(work) / "predict.log"
    job = Job("predict", job_config, {}, Output(work), work)
    try:
        with terminal.working(log), connection.connect(address):
            first = [path for path in paths[:1] if path.is_file() and printable(path) == str(path)]
            preflight.check_nodes_see(work, work, [weights, *map(Location.of, first)])
            results = list(predict.score_in_shards(job, _Context(terminal, work), shards))
    except RemoteFailure as error:
        with log.open("a") as file:
            file.write(error.failure.details)
        kind = InputError if error.failure.mistake else RunError
        raise kind(f"{error}\nFinished work is kept in {work}. The details are in {log}") from None
    stack.push(lambda failed, *_: None if failed else work.delete())
    return results


def _show(rows: pa.Table, output: Location | None, terminal: Terminal) -> None:
    from hiddenprobe.predictor.inference import UNFAMILIAR

    odd = rows["file"].filter(rows["unfamiliar"]).to_pylist()
    for name in odd[:NAMED] + [f"each of {len(odd) - NAMED:,} more"] * (len(odd) > NAMED):
        print(f"warning: {name} {UNFAMILIAR}.", file=sys.stderr)
    if not output:
        shown = rows.drop_columns("unfamiliar")
        digits = 12 if rows["prediction"].type == pa.float64() else 4
        cells = (
            [f"{each:.{digits}g}" if isinstance(each, float) else each for each in row.values()]
            for row in shown.to_pylist()
        )
        terminal.table([shown.column_names, *cells])
        return
    write_scores(rows, output)
    terminal.log(f"Wrote {len(rows):,} predictions to {output}")
