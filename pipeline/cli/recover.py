"""The `recover` command."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from hiddenprobe.core import arrow, user_code
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.networks import LoadedNetwork, batch_of, read
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.families.mlp.architecture import MlpArchitecture
from hiddenprobe.networks.registry import parse_architecture, parse_config
from hiddenprobe.recovery import RecoveryError, fit_mlp_outputs, recover_mlp
from hiddenprobe.recovery.counts import Count, probe_counts
from hiddenprobe.recovery.mlp import INVERSES
from hiddenprobe.recovery.mlp_fits import Layers, respond
from hiddenprobe.zoo import table
from pipeline.cli.network_files import find_networks
from pipeline.cluster import connection
from pipeline.store.roots import driver_folder, open_root
from pipeline.terminal import Terminal
from stages import figures
from stages.predict import Networks

DOUBLINGS = 5  # of the probes, when the theorem's number does not do
COMPARED_UP_TO = 256  # parameters, beyond which a fit to the outputs takes minutes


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
    changes: Mapping[str, Any],
    probes: int | None,
    limit: int,
    seed: int,
    epsilon: float,
    delta: float,
) -> None:
    if not (0 < epsilon < 1 and 0 < delta < 1):
        raise InputError("--epsilon and --delta must lie between 0 and 1.")
    user_code.search([Path.cwd()])
    terminal, config = Terminal(), parse_config({"family": "mlp", **changes}, "--set")
    shards, warnings = find_networks([path])
    for warning in warnings:
        terminal.log(f"warning: {warning}")
    architectures = Counter(each for shard in shards for each in _architectures(shard, config))
    terminal.table(_count_table(architectures, epsilon, delta))
    terminal.log(
        f"Theorem 11 promises agreement on all but {epsilon:g} of the inputs, with probability "
        f"{1 - delta:g}. The others promise the same function, for almost all probes; 2 and 5 also for "
        "almost all weights."
    )
    if not all(isinstance(each, MlpArchitecture) for each in architectures):
        terminal.log("Only MLPs are recovered here: the paper has no algorithm for this family.")
        return
    tried = [_recover(terminal, each, probes, seed) for each in islice(_networks(shards, config), limit)]
    if len(tried) < architectures.total():
        terminal.log(
            f"\nThat was the first {len(tried):,} of {architectures.total():,} networks; see --limit."
        )
    if not all(tried):
        raise RecoveryError(f"{tried.count(False)} of {len(tried)} could not be recovered.")


def _architectures(shard: Networks, config: ArchitectureConfig) -> Iterator[Architecture]:
    if isinstance(shard, Location):
        return map(parse_architecture, arrow.read([shard], table.SCHEMA, ["architecture"])[0].to_pylist())
    return (each.architecture for each in _networks([shard], config))


def _networks(shards: list[Networks], config: ArchitectureConfig) -> Iterator[LoadedNetwork]:
    for shard in shards:
        if isinstance(shard, Location):
            yield from (
                LoadedNetwork(name, parse_architecture(text), own)
                for name, text, own in table.networks_in(shard)
            )
        else:
            yield from (read(each.path, each.name, config) for each in shard)


def _count_table(architectures: Counter[Architecture], epsilon: float, delta: float) -> list[list[str]]:
    by_row: dict[int, list[tuple[Count, int]]] = defaultdict(list)
    for architecture, networks in architectures.items():
        for row, count in enumerate(probe_counts(architecture, epsilon, delta)):
            by_row[row].append((count, networks))
    rows = [["theorem", "sees", "probes", "assumes", "holds"]]
    for own in by_row.values():
        first, numbers = own[0][0], sorted({count.probes for count, _ in own if count.probes})
        span = " to ".join(f"{number:,}" for number in dict.fromkeys(numbers[:1] + numbers[-1:]))
        meeting, unmet = sum(n for count, n in own if not count.unmet), max(count.unmet for count, _ in own)
        holds = f"for {meeting:,} of {architectures.total():,}" if meeting else f"no: {unmet}"
        rows.append([str(first.theorem), first.sees, span or "-", first.assumes, holds if unmet else "yes"])
    return rows


def _recover(terminal: Terminal, network: LoadedNetwork, asked: int | None, seed: int) -> bool:
    """Treat the network as hidden: recover it from its trace alone, and then compare."""
    mlp, tensors = network.architecture, batch_of([network]).to(torch.float64).tensors(0)
    assert isinstance(mlp, MlpArchitecture)
    truth = list(zip(tensors[::2], tensors[1::2], strict=True))
    names: list[str] = [layer.activation for layer in mlp.layers]
    least, generator = max(*mlp.input_shape, *mlp.widths) + 1, torch.Generator().manual_seed(seed)
    counts = [asked] if asked else [least * 2**doubling for doubling in range(DOUBLINGS)]
    sites = [False, True] if set(names) <= INVERSES.keys() else [True]
    for before, count in ((before, count) for before in sites for count in counts):
        probes = 2 * torch.rand(count, *mlp.input_shape, dtype=torch.float64, generator=generator) - 1
        responses, outputs = respond(mlp, truth, probes, before)
        outputs = outputs - mlp.output_shift
        try:
            found = recover_mlp(
                probes, responses, names, outputs=outputs, pre_activations=before, frequency=mlp.frequency
            )
            break
        except RecoveryError as error:
            reason = error
    else:
        terminal.log(f"\n{network.name}: not recovered with {counts[-1]:,} probes: {reason}")
        return False

    terminal.log(
        f"\n{network.name}: recovered from the {'pre-' * before}activations on {count:,} probes in [-1, 1]."
    )
    rows = [["layer", "rank", "condition number", "largest error in a weight"]]
    for number, (report, ours, theirs) in enumerate(zip(found.reports, found.layers, truth, strict=True), 1):
        gap = max(float((a - b).abs().max()) for a, b in zip(ours, theirs, strict=True))
        rows.append(
            [str(number), f"{report.rank} of {report.needed}", f"{report.condition:.1e}", f"{gap:.1e}"]
        )
    terminal.table(rows)
    wider = 6 * torch.rand(512, *mlp.input_shape, dtype=torch.float64, generator=generator) - 3

    def error_of(architecture: MlpArchitecture, layers: Layers) -> str:
        return (
            f"{(respond(architecture, layers, wider)[1] - respond(mlp, truth, wider)[1]).square().mean():.1e}"
        )

    line = f"Mean squared error on [-3, 3]: {error_of(mlp, found.layers)}"
    if mlp.size <= COMPARED_UP_TO:
        fitted = fit_mlp_outputs(probes, outputs, list(mlp.widths), names, seed=seed).layers
        line += (
            f"; fitted to the outputs alone, {error_of(mlp.model_copy(update={'frequency': 1.0}), fitted)}"
        )
    terminal.log(line + ".")
    return True
