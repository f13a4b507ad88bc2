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
from hiddenprobe.core.paths import absolute_path, expand_home, printable
from hiddenprobe.core.storage import Location
from hiddenprobe.io.label_tables import read_label_table
from hiddenprobe.networks.registry import changed_config
from pipeline.cli.network_files import find_networks
from pipeline.cli.score_files import check_replaceable, write_scores
from pipeline.cluster import connection, preflight
from pipeline.planning.fingerprints import digest, fingerprints
from pipeline.store.roots import driver_folder, open_root
from pipeline.terminal import Terminal
from stages import predict
from stages.predict import Order, Piece, Scored
from stages.support.files import Output
from stages.support.resources import Resources
from stages.support.stage import Job, RemoteFailure

NAMED = 20  # networks that a warning or an error lists


@dataclass(frozen=True)
class Request:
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


def run_request(request: Request) -> None:
    """What can be scored is, and then any refusal is an error."""
    output, terminal = _output(request), Terminal()
    user_code.search([Path.cwd()])
    order = Order(Location.of(request.predictor), request.factory, request.method, request.embeddings)
    predictor = order.load()
    if request.embeddings and not list(predictor.parameters()):
        raise InputError(f"--embeddings: '{predictor.method.name}' makes none.")
    config = predictor.zoo.config
    changed_config(config, request.changes, "--set")
    sheet = read_label_table(expand_home(request.settings), ["file"]) if request.settings else None
    pieces, warnings = find_networks(request.paths, request.changes, sheet, config.family)
    if request.factory and not config.import_path:
        warnings.append(f"--factory is not used: the predictor reads the family {config.family}.")
    if request.method and not predictor.method.import_path:
        warnings.append(f"--method is not used: the predictor's method is '{predictor.method.name}'.")
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    with ExitStack() as stack:
        if request.distributed and output:
            results = _on_ray(order, pieces, output, request.address, terminal, stack)
        else:
            results = [predict.score_piece(predictor, piece, request.embeddings) for piece in pieces]
        if tables := [rows for rows, _ in results if len(rows)]:
            _show(pa.concat_tables(tables), output, terminal)
    if refused := [reason for _, reasons in results for reason in reasons]:
        more = [f"... and {len(refused) - NAMED:,} more."] * (len(refused) > NAMED)
        raise InputError("\n".join([f"{len(refused):,} could not be scored:", *refused[:NAMED], *more]))


def _output(request: Request) -> Location | None:
    name = (request.output or "").lower()
    if request.distributed and not name.endswith(".parquet"):
        raise InputError("--distributed needs --output FILE.parquet, on storage that every node sees.")
    if request.address and not request.distributed:
        raise InputError("--address goes with --distributed.")
    if not request.output:
        if request.embeddings:
            raise InputError("--embeddings needs --output.")
        return None
    if not name.endswith((".csv", ".parquet")):
        raise InputError(f"--output: '{request.output}' must end in .csv or .parquet.")
    output = Location.of(request.output)
    for given in [*request.paths, *filter(None, [request.settings])]:
        if str(output) == (given if "://" in given else str(absolute_path(given))):
            raise InputError(f"--output: {output} is one of the inputs.")
    check_replaceable(output, request.overwrite)
    return output


class _Context:
    def __init__(self, terminal: Terminal, scratch: Location) -> None:
        self.terminal, self.scratch, self.resources = terminal, scratch, Resources()

    def log(self, text: str) -> None:
        self.terminal.log(text)

    def progress(self, job: Job[Any], done: float, note: str) -> None:
        self.terminal.progress(job.name, done, note)

    def track(self, *arguments: Any, **options: Any) -> None:
        """Scoring has no learning curve."""


def _on_ray(
    order: Order,
    pieces: list[Piece],
    output: Location,
    address: str | None,
    terminal: Terminal,
    stack: ExitStack,
) -> list[Scored]:
    """Finished pieces wait beside the output, so the same command goes on from them after a crash."""
    paths = [each.path for piece in pieces if not isinstance(piece, Location) for each in piece]
    weights = order.predictor / "weights.safetensors"
    prints = fingerprints(list(filter(os.path.isfile, paths)), "predict")  # a worker names any other
    stamp = digest([order, digest(weights.read()), pieces, prints])
    work = open_root(f"{output}.work-{stamp}")
    log = driver_folder(work) / "predict.log"
    job = Job("predict", order, {}, Output(work), work)
    try:
        with terminal.working(log), connection.connect(address):
            first = [path for path in paths[:1] if path.is_file() and printable(path) == str(path)]
            preflight.check_nodes_see(work, work, [weights, *map(Location.of, first)])
            results = list(predict.score_on_ray(job, _Context(terminal, work), pieces))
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
