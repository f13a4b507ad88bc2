"""The `recover` command."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from hiddenprobe.core import arrow, user_code
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.paths import printable
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.find import find_networks
from hiddenprobe.io.formats.zoo_table import ZooRows
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.read import read_networks, usable
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture
from hiddenprobe.networks.registry import parse_architecture, parse_config
from hiddenprobe.recovery import RecoveryError
from hiddenprobe.recovery.checkpoint import recover_checkpoint
from hiddenprobe.recovery.counts import Count, probe_counts
from hiddenprobe.zoo import table
from pipeline.cluster import connection
from pipeline.store.roots import driver_folder, open_root
from pipeline.terminal import Terminal
from stages import figures


def redraw(folder: str, seeds: int, address: str | None) -> None:
    terminal, output = Terminal(), open_root(folder)
    figures.check_replaceable(output)
    with terminal.working(driver_folder(output) / "ray.log"), connection.connect(address):
        counts = figures.redraw(
            output, seeds, lambda done: terminal.progress("figures", done, f"{done:.0%} of the trials")
        )
    terminal.table(counts)
    terminal.log(f"The figures and errors.parquet are in {output}")


def recover(
    path: str,
    overrides: Mapping[str, Any],
    probes: int | None,
    limit: int,
    seed: int,
    epsilon: float,
    delta: float,
) -> None:
    if not (0 < epsilon < 1 and 0 < delta < 1):
        raise InputError("--epsilon and --delta must lie between 0 and 1.")
    user_code.search([Path.cwd()])
    terminal, config = Terminal(), parse_config({"family": "mlp", **overrides}, "--set")
    log = ReadingLog(strict=True)
    sources = find_networks([path], config, log)
    architectures = Counter(_architectures(sources, config, log))
    for warning in log.warnings():
        terminal.log(f"warning: {warning}")
    if not architectures:
        raise InputError(f"{printable(path)} holds no network.")
    terminal.table(_count_table(architectures, epsilon, delta))
    terminal.log(
        f"Theorem 11 promises agreement on all but {epsilon:g} of the inputs, with probability "
        f"{1 - delta:g}. The others promise the same function, for almost all probes; 2 and 5 also for "
        "almost all weights."
    )
    if not all(isinstance(architecture, MlpArchitecture) for architecture in architectures):
        terminal.log("Only MLPs are recovered here: the paper has no algorithm for this family.")
        return
    recovered = [
        _recover(terminal, network, probes, seed)
        for network in islice(usable(read_networks(sources, config), log), limit)
    ]
    if len(recovered) < architectures.total():
        terminal.log(
            f"\nThat was the first {len(recovered):,} of {architectures.total():,} networks; see --limit."
        )
    if not all(recovered):
        raise RecoveryError(f"{recovered.count(False)} of {len(recovered)} could not be recovered.")


def _architectures(
    sources: list[Source], config: ArchitectureConfig, log: ReadingLog
) -> Iterator[Architecture]:
    for source in sources:
        if isinstance(source.location, ZooRows):  # whose weights need not be read for this
            texts = arrow.read([source.location.file], table.SCHEMA, ["architecture"])[0].to_pylist()
            yield from map(parse_architecture, texts)
        else:
            yield from (network.architecture for network in usable(read_networks([source], config), log))


def _count_table(architectures: Counter[Architecture], epsilon: float, delta: float) -> list[list[str]]:
    by_row: dict[int, list[tuple[Count, int]]] = defaultdict(list)
    for architecture, networks in architectures.items():
        for row, count in enumerate(probe_counts(architecture, epsilon, delta)):
            by_row[row].append((count, networks))
    rows = [["theorem", "sees", "probes", "assumes", "holds"]]
    for counts in by_row.values():
        first, probe_numbers = counts[0][0], sorted({count.probes for count, _ in counts if count.probes})
        span = " to ".join(f"{number:,}" for number in dict.fromkeys(probe_numbers[:1] + probe_numbers[-1:]))
        meeting = sum(networks for count, networks in counts if not count.unmet)
        unmet = max(count.unmet for count, _ in counts)
        holds = f"for {meeting:,} of {architectures.total():,}" if meeting else f"no: {unmet}"
        rows.append([str(first.theorem), first.sees, span or "-", first.assumes, holds if unmet else "yes"])
    return rows


def _recover(terminal: Terminal, network: LoadedNetwork, probe_count: int | None, seed: int) -> bool:
    try:
        result = recover_checkpoint(network, probe_count, seed)
    except RecoveryError as error:
        terminal.log(f"\n{network.name}: {error}")
        return False
    site = "pre-activations" if result.used_pre_activations else "activations"
    terminal.log(f"\n{network.name}: recovered from the {site} on {result.probe_count:,} probes in [-1, 1].")
    rows = [
        [str(number), f"{report.rank} of {report.needed}", f"{report.condition:.1e}", f"{weight_error:.1e}"]
        for number, (report, weight_error) in enumerate(result.layers, 1)
    ]
    terminal.table([["layer", "rank", "condition number", "largest error in a weight"], *rows])
    line = f"Mean squared error on [-3, 3]: {result.error:.1e}"
    if result.error_from_outputs is not None:
        line += f"; fitted to the outputs alone, {result.error_from_outputs:.1e}"
    terminal.log(line + ".")
    return True
