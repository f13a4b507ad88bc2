"""The `compare` command."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from hiddenprobe.comparison import tables
from hiddenprobe.comparison.responses import Prober, Responses
from hiddenprobe.comparison.result import RAW_TRACES, Comparison, MixedBases, collect
from hiddenprobe.comparison.signatures import Signature
from hiddenprobe.core import arrow, user_code
from hiddenprobe.core.devices import cuda_fault
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.keys import digest
from hiddenprobe.core.paths import expand_home
from hiddenprobe.core.storage import Location
from hiddenprobe.io.checkpoint import grouped_remarks
from hiddenprobe.io.folders.search import SUFFIXES, search_folder
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.model_folders import HUB_NAME
from hiddenprobe.networks.registry import families, parse_config
from hiddenprobe.probes import fixed
from pipeline.cli.network_files import find_networks, refusal
from pipeline.cluster import distributed
from pipeline.planning.fingerprints import code_fingerprint
from pipeline.store.roots import open_root
from pipeline.terminal import Terminal
from stages.compare import report, shards, summary
from stages.jobs.files import Output
from stages.jobs.stage import Job
from stages.predict import Messages, Networks, TableRows, cut_into_shards
from stages.rendering.pages import GENERATOR


@dataclass(frozen=True)
class CompareArguments:
    paths: Sequence[str]
    parents: Sequence[str]
    overrides: Mapping[str, Any]
    factory: str | None
    probes: str | None
    output: str | None
    distributed: bool


def run_compare(arguments: CompareArguments) -> None:
    """Compare every network that can be read, and then raise InputError if any could not."""
    terminal, output = Terminal(), _checked_output(arguments)
    user_code.search([Path.cwd()])
    config = _config(arguments)
    found, found_parents = (
        find_networks(paths, family=config.family) for paths in (arguments.paths, arguments.parents)
    )
    networks, parents = _without(found.shards, found_parents.shards), found_parents.shards
    probes = int(arguments.probes) if arguments.probes and arguments.probes.isdecimal() else arguments.probes
    prober = Prober(config, probes, "cpu" if arguments.distributed or cuda_fault() else "cuda")
    with ExitStack() as stack:
        cluster_output = output if arguments.distributed else None
        try:
            signatures, messages = _signatures(prober, networks, parents, cluster_output, terminal, stack)
        except MixedBases:
            if any(isinstance(shard, TableRows) for shard in (*networks, *parents)):
                raise InputError(
                    "the networks have different bases. Name their folders, and not a zoo table."
                ) from None
            prober.config = config.model_copy(update={"subtract_base": False})
            prober.warnings.append(RAW_TRACES)
            signatures, messages = _signatures(prober, networks, parents, cluster_output, terminal, stack)
        for warning in (
            *found.warnings,
            *found_parents.warnings,
            *prober.warnings,
            *grouped_remarks(messages.remarks),
        ):
            print(f"warning: {warning}", file=sys.stderr)
        has_enough = signatures[0] and sum(map(len, signatures)) >= 2
        if has_enough:
            _show(Comparison(*signatures), prober, output, terminal)
    if messages.refused:
        raise refusal(messages.refused, "compared")
    if not has_enough:
        raise InputError("compare needs at least two networks, or one and a parent.")


def _config(arguments: CompareArguments) -> ArchitectureConfig:
    """Return the architecture settings. The family is the first that takes them, unless it is given."""
    settings = {**arguments.overrides, **({"factory": arguments.factory} if arguments.factory else {})}
    if "family" not in settings:
        are_folders = (
            "activation" not in settings and not arguments.factory and _has_model_folders(arguments.paths[0])
        )
        names = ["huggingface"] if are_folders else ["mlp", *families()]
        taking = (
            name for name in names if settings.keys() <= families()[name].config_class.model_fields.keys()
        )
        settings["family"] = next(taking, names[0])
    return parse_config(settings, "--set")


def _has_model_folders(argument: str) -> bool:
    path = expand_home(argument)
    if not os.path.exists(path):  # a name on the Hub has no ending, and does not begin with a folder here
        is_file_name = path.suffix.lower() in SUFFIXES or os.path.exists(path.parts[0])
        return bool(HUB_NAME.fullmatch(argument)) and "/" in argument and not is_file_name
    return path.is_dir() and bool(search_folder(path, for_folders=True).checkpoints)


def _without(networks: list[Networks], parents: list[Networks]) -> list[Networks]:
    """Leave out a checkpoint that is also a parent, or that was already named."""
    files = (file for shard in parents if not isinstance(shard, TableRows) for file in shard)
    seen, kept = {os.path.normpath(file.path) for file in files}, list[Networks]()
    for shard in networks:
        if not isinstance(shard, TableRows):
            by_path = {os.path.normpath(file.path): file for file in shard}
            shard = [file for path, file in by_path.items() if path not in seen]
            seen.update(by_path)
        kept.append(shard)
    return kept


def _signatures(
    prober: Prober,
    networks: list[Networks],
    parents: list[Networks],
    cluster_output: Location | None,
    terminal: Terminal,
    stack: ExitStack,
) -> tuple[tuple[list[Signature], list[Signature]], Messages]:
    messages = Messages()

    def responses(parts: list[Networks]) -> Iterable[Responses]:
        return prober.respond(
            chain.from_iterable(shards.read_shard(prober, part, messages) for part in parts)
        )

    if cluster_output is None:
        return collect(responses(networks), responses(parents)), messages
    networks, parents = (
        [part for shard in group for part in cut_into_shards(shard)] for group in (networks, parents)
    )
    everything = [*parents, *networks]
    # The driver reads as far as the first usable network, for which the bank is made.
    if not any(prober.first for part in everything for _ in shards.read_shard(prober, part, Messages())):
        return collect(responses(networks), responses(parents)), messages
    code = prober.config.import_path and code_fingerprint(prober.config.import_path, "--factory")
    stamp = distributed.work_stamp(everything, prober.config, code, digest(fixed.to_bytes(prober.bank)))
    work = open_root(str(cluster_output / f"work-{stamp}"))
    job = Job("compare", prober, {}, Output(work), work)
    with distributed.on_ray(job, terminal, everything) as context:
        results = shards.respond_on_ray(job, context, everything)
    stack.push(lambda failed, *_: None if failed else work.delete())
    for _, shard_messages in results:
        messages.refused += shard_messages.refused
        messages.remarks += shard_messages.remarks
    stored = [shards.stored_responses(output) for output, _ in results]
    return collect(chain(*stored[len(parents) :]), chain(*stored[: len(parents)])), messages


def _checked_output(arguments: CompareArguments) -> Location | None:
    """Return the folder to write. It may hold an earlier comparison, and no other files of those names."""
    if not arguments.output:
        if arguments.distributed:
            raise InputError("--distributed needs --output DIR, on storage that every node sees.")
        return None
    output = Location.of(arguments.output)
    if output.size() is not None:
        raise InputError(f"--output: {output} is a file. Give a folder.")
    for name in ("networks", "pairs", "layers", "probes"):
        file, schema = output / f"{name}.parquet", getattr(tables, name.upper())
        if file.exists() and not (
            arrow.has_format(file, schema) and arrow.column_names(file) == schema.names
        ):
            raise InputError(
                f"--output: {file} exists, and 'compare' did not write it so. Choose another folder."
            )
    page = output / "report.html"
    if page.exists() and not all(
        mark.encode() in next(page.chunks(), b"") for mark in (GENERATOR, report.TITLE)
    ):
        raise InputError(f"--output: {page} exists, and 'compare' did not write it. Choose another folder.")
    return output


def _show(comparison: Comparison, prober: Prober, output: Location | None, terminal: Terminal) -> None:
    for line in summary.lines(comparison, prober.bank):
        terminal.log(line)
    if not output:
        terminal.log("Add --output DIR for the tables and a report.")
        return
    for name, content in report.files(comparison, prober.bank).items():
        (output / name).write(content if isinstance(content, bytes) else arrow.to_parquet(content))
    terminal.log(f"Report  {output / 'report.html'}")
