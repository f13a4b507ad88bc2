"""The `recover` command."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

import torch

from hiddenprobe.core import arrow, user_code
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.paths import printable
from hiddenprobe.io.checkpoint import grouped_remarks
from hiddenprobe.io.networks import LoadedNetwork, batch_of, read
from hiddenprobe.io.references import network_of_row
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
from stages.predict import CheckpointFile, Networks, TableRows

DOUBLINGS = 5  # of the probes, when the theorem's number does not do
COMPARED_UP_TO = 256  # parameters, beyond which a fit to the outputs takes minutes

Remarks = dict[str, Sequence[str]]  # by the name of a file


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
    shards, warnings = find_networks([path])
    for warning in warnings:
        terminal.log(f"warning: {warning}")
    remarks: Remarks = {}
    architectures = Counter(
        architecture for shard in shards for architecture in _architectures(shard, config, remarks)
    )
    for warning in grouped_remarks(remarks.items()):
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
        for network in islice(_networks(shards, config, remarks), limit)
    ]
    if len(recovered) < architectures.total():
        terminal.log(
            f"\nThat was the first {len(recovered):,} of {architectures.total():,} networks; see --limit."
        )
    if not all(recovered):
        raise RecoveryError(f"{recovered.count(False)} of {len(recovered)} could not be recovered.")


def _architectures(shard: Networks, config: ArchitectureConfig, remarks: Remarks) -> Iterator[Architecture]:
    if isinstance(shard, TableRows):
        return map(
            parse_architecture, arrow.read([shard.file], table.SCHEMA, ["architecture"])[0].to_pylist()
        )
    return (network.architecture for network in _networks([shard], config, remarks))


def _networks(
    shards: list[Networks], config: ArchitectureConfig, remarks: Remarks
) -> Iterator[LoadedNetwork]:
    for shard in shards:
        if isinstance(shard, TableRows):
            for name, text, weights, reference in table.networks_in(*shard):
                yield network_of_row(name, parse_architecture(text), weights, reference)
        else:
            yield from _read_files(shard, config, remarks)


def _read_files(
    files: list[CheckpointFile], config: ArchitectureConfig, remarks: Remarks
) -> Iterator[LoadedNetwork]:
    for file in files:
        try:
            network = read(file.path, file.name, config)
        except InputError:
            if not (reason := file.reason_to_skip()):
                raise
            remarks[file.name] = [reason]
        else:
            remarks[file.name] = network.remarks
            yield network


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
    """Treat the network as hidden: recover it from its trace alone, and then compare."""
    mlp, tensors = network.architecture, batch_of([network]).to(torch.float64).tensors(0)
    assert isinstance(mlp, MlpArchitecture)
    true_layers = list(zip(tensors[::2], tensors[1::2], strict=True))
    activations: list[str] = [layer.activation for layer in mlp.layers]
    fewest_probes, generator = max(*mlp.input_shape, *mlp.widths) + 1, torch.Generator().manual_seed(seed)
    counts = [probe_count] if probe_count else [fewest_probes * 2**doubling for doubling in range(DOUBLINGS)]
    sites = [False, True] if set(activations) <= INVERSES.keys() else [True]
    for pre_activations, count in product(sites, counts):
        probes = 2 * torch.rand(count, *mlp.input_shape, dtype=torch.float64, generator=generator) - 1
        responses, outputs = respond(mlp, true_layers, probes, pre_activations)
        outputs = outputs - mlp.output_shift
        try:
            recovery = recover_mlp(
                probes,
                responses,
                activations,
                outputs=outputs,
                pre_activations=pre_activations,
                frequency=mlp.frequency,
            )
            break
        except RecoveryError as error:
            reason = error
    else:
        terminal.log(f"\n{network.name}: not recovered with {counts[-1]:,} probes: {reason}")
        return False

    site = "pre-activations" if pre_activations else "activations"
    terminal.log(f"\n{network.name}: recovered from the {site} on {count:,} probes in [-1, 1].")
    rows = [["layer", "rank", "condition number", "largest error in a weight"]]
    for number, (report, recovered_layer, true_layer) in enumerate(
        zip(recovery.reports, recovery.layers, true_layers, strict=True), 1
    ):
        largest_error = max(
            float((a - b).abs().max()) for a, b in zip(recovered_layer, true_layer, strict=True)
        )
        rows.append(
            [
                str(number),
                f"{report.rank} of {report.needed}",
                f"{report.condition:.1e}",
                f"{largest_error:.1e}",
            ]
        )
    terminal.table(rows)
    test_inputs = 6 * torch.rand(512, *mlp.input_shape, dtype=torch.float64, generator=generator) - 3

    true_outputs = respond(mlp, true_layers, test_inputs)[1]

    def error_of(architecture: MlpArchitecture, layers: Layers) -> str:
        return f"{(respond(architecture, layers, test_inputs)[1] - true_outputs).square().mean():.1e}"

    line = f"Mean squared error on [-3, 3]: {error_of(mlp, recovery.layers)}"
    if mlp.size <= COMPARED_UP_TO:
        fitted = fit_mlp_outputs(probes, outputs, list(mlp.widths), activations, seed=seed).layers
        line += (
            f"; fitted to the outputs alone, {error_of(mlp.model_copy(update={'frequency': 1.0}), fitted)}"
        )
    terminal.log(line + ".")
    return True
