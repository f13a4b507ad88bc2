"""The `inspect` command. What it finds are the comments of the experiment that it prints."""

import csv
import os
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import yaml

from hiddenprobe.core import arrow, outputs, user_code
from hiddenprobe.core.errors import InputError, listed
from hiddenprobe.core.paths import absolute_path, expand_home
from hiddenprobe.core.storage import Location
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.find import named_source, with_its_run
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.read import Rejected
from hiddenprobe.io.run_table import RUNS, every_checkpoint, open_place, run_table
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.registry import get_family
from hiddenprobe.reports.csv_files import to_csv
from hiddenprobe.zoo.folder.survey import FirstLook, likely_target, survey
from hiddenprobe.zoo.near_copies import MIN_GROUPS
from pipeline.terminal import shown

MAX_SHOWN = 8  # architectures, and reasons why files cannot be read
WIDTH = 110


def run_inspect(paths: Sequence[str], settings: Mapping[str, Any], output_name: str | None) -> None:
    user_code.search([absolute_path(".")])
    if output_name and not output_name.lower().endswith((".csv", ".parquet")):
        raise InputError(f"--output: '{output_name}' must end in .csv or .parquet.")
    log = ReadingLog()
    checkpoints = [source for path in paths for source in _checkpoints_at(path, len(paths) > 1, log)]
    if output_name:
        _write(run_table(checkpoints), Location.of(output_name))
    found, target = survey(paths, checkpoints, settings, log), likely_target(checkpoints)
    findings = [
        *_about_runs(paths, checkpoints),
        *_about_networks(found),
        *_section("Notes", [*log.warnings(), *_warnings_of(found)]),
        *_section("Still needed", list(_still_needed(paths, checkpoints, found, target)) or ["nothing"]),
    ]
    for line in findings:
        # A name may hold a line break, which must not end the comment, or a character that YAML refuses.
        text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in shown(line))
        indent = " " * (len(text) - len(text.lstrip()) + 2)
        parts = textwrap.wrap(
            text, WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
        )
        print(*(f"# {part}".rstrip() for part in parts or [""]), sep="\n")
    print("# An experiment to start from. Save all this as mine.yaml, and then: hiddenprobe run mine.yaml")
    print(_experiment(paths[0], found, target), end="")


def _checkpoints_at(path: str, is_one_of_several: bool, log: ReadingLog) -> list[Source]:
    if os.path.isfile(file := expand_home(path)):
        return [with_its_run(named_source(file), ArchitectureConfig(family="mlp"), log, with_logs=True)]
    sources = every_checkpoint(open_place(path), log)
    if not is_one_of_several:
        return sources
    start = f"{path.rstrip('/')}/"
    return [
        replace(each, name=start + each.name, group=each.group and start + each.group) for each in sources
    ]


def _write(table: pa.Table, file: Location) -> None:
    """Write the table, over an earlier one only if that has no column which this lacks."""
    is_parquet = file.name.lower().endswith(".parquet")

    def is_earlier(earlier: Location) -> bool:
        if is_parquet:
            columns = arrow.column_names(earlier) if arrow.has_format(earlier, RUNS) else []
        else:
            columns = next(
                csv.reader(next(earlier.chunks(), b"").decode(errors="replace").splitlines()[:1]), []
            )
        return columns[:3] == RUNS.names and set(columns) <= set(table.column_names)

    outputs.check_replaceable(
        file.parent, {file.name: is_earlier}, "'inspect' did not write it so. Choose another name."
    )
    rows = [table.column_names, *(row.values() for row in table.to_pylist())]
    file.write(arrow.to_parquet(table) if is_parquet else to_csv(rows, 17))


def _section(title: str, lines: Sequence[str]) -> list[str]:
    return [f"{title}:", *(f"  {line}" for line in lines), ""] if lines else []


def _about_runs(paths: Sequence[str], checkpoints: Sequence[Source]) -> list[str]:
    logs = [source.logged for source in checkpoints if source.logged]
    layouts = Counter(source.logged.layout if source.logged else "no known trainer" for source in checkpoints)
    runs = {source.group for source in checkpoints} - {None}
    values = defaultdict(list)
    for logged in logs:
        for name, value in logged.metrics.items():
            values[name].append(value)
    width = max(map(len, values), default=0)
    metrics = [
        f"{name:{width}}  {len(each):>6,} checkpoints  {min(each):.4g} to {max(each):.4g}"
        for name, each in sorted(values.items())
    ]
    hparams = sorted({name for logged in logs for name in logged.hparams})
    return [
        f"{listed(paths)}: {len(checkpoints):,} checkpoints, in {len(runs):,} runs",
        "Layout: " + ", ".join(f"{name} ({count:,})" for name, count in layouts.most_common()),
        "",
        *_section("Metrics", metrics),
        *_section("Hyperparameters, each as hparams.<name>", [listed(hparams, 40)] if hparams else []),
    ]


def _about_networks(found: FirstLook) -> list[str]:
    shapes = Counter(_shape_of(each.architecture) for each in found.opened if isinstance(each, LoadedNetwork))
    lines = [f"{count:>6,}  {shape}" for shape, count in shapes.most_common(MAX_SHOWN)]
    if len(shapes) > MAX_SHOWN:
        lines.append(f"and {len(shapes) - MAX_SHOWN:,} others")
    names_by_reason = defaultdict(list)
    for result in found.opened:
        if isinstance(result, Rejected):
            reason = result.skip_reason or str(result.error).removeprefix(result.name).lstrip(": ")
            names_by_reason[reason].append(result.name)
    reasons = sorted(names_by_reason.items(), key=lambda pair: -len(pair[1]))
    unreadable = [f"{listed(names, 3)}: {reason}" for reason, names in reasons[:MAX_SHOWN]]
    if rest := [name for _, names in reasons[MAX_SHOWN:] for name in names]:
        unreadable.append(f"for other reasons: {listed(rest, 3)}")
    among = (
        f", among the {len(found.opened):,} of {found.total:,} that were opened"
        if len(found.opened) < found.total
        else ""
    )
    return [*_section(f"Architectures{among}", lines), *_section(f"Unreadable{among}", unreadable)]


def _shape_of(architecture: Architecture) -> str:
    kind, widths = getattr(architecture, "model_class", architecture.family), architecture.widths
    hidden = (
        f"{len(widths)} layers of {widths[0]}"
        if len(widths) > 3 and len(set(widths)) == 1
        else listed(widths, 6)
    )
    inputs = "texts" if getattr(architecture, "vocabulary", 0) else list(architecture.input_shape)
    return f"{kind}: {inputs} -> {hidden} -> {architecture.outputs}"


def _warnings_of(found: FirstLook) -> list[str]:
    counts = Counter(
        clause for each in found.opened if isinstance(each, LoadedNetwork) for clause in each.warnings
    )
    return [f"For {count:,}: {clause}." for clause, count in counts.most_common(MAX_SHOWN)]


def _still_needed(
    paths: Sequence[str], checkpoints: Sequence[Source], found: FirstLook, target: str | None
) -> Iterator[str]:
    networks = [each for each in found.opened if isinstance(each, LoadedNetwork)]
    if not networks and found.architecture["family"] in ("mlp", "cnn"):
        yield (
            "the model's code, if it is no plain MLP or CNN. Inspect again with --factory MODULE:NAME and "
            "--set 'input_shape=[...]', and for its arguments --set 'arguments={width: hparams.width}'."
        )
    elif not networks:
        yield "a checkpoint that can be read; see above. Settings such as `base` are given with --set."
    for key in found.assumed:
        yield f"{key}: weights do not say it. The value below is only a stand-in, so correct it."
    if not target:
        yield (
            f"for a fit, a label in at least {MIN_GROUPS} runs: a logged metric as `target`, or a table as "
            "`labels`. Until then the experiment compares the checkpoints."
        )
    if len(paths) > 1:
        yield "one folder for an experiment. The one below reads only the first."


def _experiment(path: str, found: FirstLook, target: str | None) -> str:
    source = path if "://" in path else str(absolute_path(path))
    source = os.path.dirname(source) if os.path.isfile(source) else source
    zoo: dict[str, Any] = {"name": "folder", "source": source} | ({"target": target} if target else {})
    document: dict[str, Any] = {"zoo": zoo | {"architecture": found.architecture}}
    is_slow_to_open = get_family(found.architecture["family"]).has_lazy_weights
    unusable = sum(isinstance(each, Rejected) and not each.skip_reason for each in found.opened)
    if target:
        document["methods"] = ["hiddenprobe-cached" if is_slow_to_open else "hiddenprobe"]
        if unusable:
            document["zoo"]["max_rejected"] = min(1.0, round(2 * unusable / len(found.opened) + 0.05, 2))
    else:
        document["compare"] = {}
    return yaml.safe_dump(document, sort_keys=False, width=2**16)
