"""The `predict` command."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from hiddenprobe.core import user_code
from hiddenprobe.core.buckets import is_in_bucket
from hiddenprobe.core.devices import cuda_fault
from hiddenprobe.core.errors import InputError, unknown
from hiddenprobe.core.keys import digest
from hiddenprobe.core.paths import absolute_path, expand_home
from hiddenprobe.core.root_layout import DESCRIPTION, WEIGHTS
from hiddenprobe.core.storage import Location
from hiddenprobe.io.find import find_networks
from hiddenprobe.io.formats.zoo_table import ZooRows
from hiddenprobe.io.log import MAX_NAMED, ReadingLog
from hiddenprobe.io.tables.file_rows import with_table_settings
from hiddenprobe.io.tables.label_tables import read_label_table
from hiddenprobe.networks.registry import changed_config, with_overrides
from hiddenprobe.predictor.ensemble import Ensemble
from hiddenprobe.predictor.explanation import check_explainable
from hiddenprobe.predictor.inference import UNFAMILIAR
from pipeline.cli.score_files import check_replaceable, write_scores
from pipeline.cluster import distributed
from pipeline.store.roots import open_root
from pipeline.terminal import Terminal, warn_on_stderr
from stages.jobs.files import Output
from stages.jobs.stage import Job
from stages.predict import PredictSpec, score_here, score_on_workers

DEVICES = ("cpu", "cuda")
SHOWN_EFFECTS = 3  # layers, and as many probes


@dataclass(frozen=True)
class PredictArguments:
    predictor: str
    paths: Sequence[str]
    output: str | None
    overwrite: bool
    factory: str | None
    method: str | None
    overrides: Mapping[str, Any]
    settings: str | None
    embeddings: bool
    distributed: bool
    address: str | None
    device: str | None
    explain: bool


def run_predict(arguments: PredictArguments) -> None:
    """Score every network that can be scored, and then raise InputError if any could not."""
    output, terminal = _checked_output(arguments), Terminal()
    user_code.search([Path.cwd()])
    more = [path for path in arguments.paths if _is_predictor(path)]
    paths = [path for path in arguments.paths if path not in more]
    if not paths:
        raise InputError("only predictors were given. Name the checkpoints to score after them.")
    folders = tuple(map(Location.of, [arguments.predictor, *more]))
    spec = PredictSpec(folders, arguments.factory, arguments.method, arguments.embeddings, arguments.explain)
    device = _local_device(arguments)
    ensemble = spec.load().to(device)
    _check_can_give(ensemble, spec)
    predictor = ensemble.first
    changed_config(predictor.zoo.config, arguments.overrides, "--set")
    config, fixed = with_overrides(predictor.zoo.config, arguments.overrides, "--set")
    settings_table = read_label_table(arguments.settings, ["file"]) if arguments.settings else None
    log = ReadingLog()
    sources = [source.with_settings(fixed) for source in find_networks(paths, config, log)]
    if settings_table:
        sources = with_table_settings(sources, settings_table, config.family, log)
    tables = [source.name for source in sources if isinstance(source.location, ZooRows)]
    if arguments.overrides or settings_table:
        log.warn("zoo tables, which keep their own architecture settings", tables)
    warnings = []
    if arguments.factory and not config.import_path:
        warnings.append(f"--factory is not used: the predictor reads the family {config.family}.")
    if arguments.method and not any(member.method.import_path for member in ensemble.members):
        warnings.append(f"--method is not used: the predictor's method is '{predictor.method.name}'.")

    work = None
    if arguments.distributed and output:
        # Finished shards wait beside the output, so the same command resumes after a crash.
        weights = [folder / WEIGHTS for folder in spec.predictors]
        stamp = distributed.work_stamp(sources, spec, [digest(file.read()) for file in weights])
        work = open_root(f"{output}.work-{stamp}")
        with distributed.on_ray(
            work, "predict", terminal, sources, weights, arguments.address, arguments.device
        ) as context:
            scores = score_on_workers(Job("predict", spec, {}, Output(work), work), context, sources, log)
    else:
        scores = score_here(spec, ensemble, sources, log)
    warn_on_stderr(warnings + log.warnings())
    scores = [rows for rows in scores if len(rows)]
    if scores:
        _show(pa.concat_tables(scores), output, terminal)
    if work:
        work.delete()
    log.raise_refusals("scored")
    if not scores and not tables:
        raise InputError("none of the files holds a network. Name one of them to be told what it holds.")


def _is_predictor(path: str) -> bool:
    if is_in_bucket(path):
        return (Location.of(path) / DESCRIPTION).exists()
    return os.path.isfile(expand_home(path) / DESCRIPTION)


def _check_can_give(ensemble: Ensemble, spec: PredictSpec) -> None:
    if spec.embeddings and not any(list(member.parameters()) for member in ensemble.members):
        raise InputError(f"--embeddings: '{ensemble.first.method.name}' makes none.")
    if spec.explain:
        check_explainable(ensemble.only("--explain"))


def _local_device(arguments: PredictArguments) -> str:
    """Return where this process runs the predictor. With `--distributed` it only reads it."""
    if arguments.device not in (None, *DEVICES):
        raise InputError(f"--device: {unknown('device', arguments.device, DEVICES)}")
    if arguments.distributed or arguments.device == "cpu":
        return "cpu"
    fault = cuda_fault()
    if fault and arguments.device == "cuda":
        raise InputError(f"--device: {fault}.")
    return "cpu" if fault else "cuda"


def _checked_output(arguments: PredictArguments) -> Location | None:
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
    for path in [*arguments.paths, *filter(None, [arguments.settings])]:
        if str(output) == (path if "://" in path else str(absolute_path(path))):
            raise InputError(f"--output: {output} is one of the inputs.")
    check_replaceable(output, arguments.overwrite)
    return output


def _show(rows: pa.Table, output: Location | None, terminal: Terminal) -> None:
    unfamiliar = rows["file"].filter(rows["unfamiliar"]).to_pylist()
    if len(unfamiliar) > MAX_NAMED:
        unfamiliar[MAX_NAMED:] = [f"each of {len(unfamiliar) - MAX_NAMED:,} more"]
    warn_on_stderr(f"{name} {UNFAMILIAR}." for name in unfamiliar)
    if not output:
        effects = [name for name in rows.column_names if name.startswith("effect_of_")]
        shown = rows.drop_columns(["unfamiliar", *effects])
        if effects:
            shown = shown.append_column(
                "why", [list(map(_largest_effects, rows.select(effects).to_pylist()))]
            )
        digits = 12 if rows[1].type == pa.float64() else 4
        cells = (
            [f"{cell:.{digits}g}" if isinstance(cell, float) else str(cell) for cell in row.values()]
            for row in shown.to_pylist()
        )
        terminal.table([shown.column_names, *cells])
        return
    write_scores(rows, output)
    terminal.log(f"Wrote {len(rows):,} predictions to {output}")


def _largest_effects(effects: Mapping[str, float]) -> str:
    ranked = sorted(effects, key=lambda name: -abs(effects[name]))
    probes = [name for name in ranked if name.startswith("effect_of_probe_")]
    layers = [name for name in ranked if name not in probes]
    largest = [*layers[:SHOWN_EFFECTS], *probes[:SHOWN_EFFECTS]]
    return ", ".join(f"{name.removeprefix('effect_of_')} {effects[name]:+.2g}" for name in largest)
