"""Run the networks that a command line names on the probes: here, or on a pool of actors."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import safetensors.numpy

from hiddenprobe.comparison.responses import Prober, Responses
from hiddenprobe.core.errors import InputError
from hiddenprobe.io.networks import LoadedNetwork
from hiddenprobe.io.references import network_of_row
from hiddenprobe.networks.registry import get_family, parse_architecture
from hiddenprobe.zoo import table
from stages.jobs.files import Output
from stages.jobs.shards import Facts, WithDevice, run_shards
from stages.jobs.stage import Context, Job
from stages.predict import CheckpointFile, Messages, Networks, TableRows
from stages.workers.worker import Worker


def read_shard(prober: Prober, shard: Networks, messages: Messages) -> Iterator[LoadedNetwork | Responses]:
    """Yield the usable networks, and add to `messages` why the others are not."""
    return (
        _read_rows(prober, shard, messages)
        if isinstance(shard, TableRows)
        else _read_files(prober, shard, messages)
    )


def _read_files(
    prober: Prober, files: list[CheckpointFile], messages: Messages
) -> Iterator[LoadedNetwork | Responses]:
    for file in files:
        try:
            network = prober.read(file.path, file.name)
        except InputError as error:
            if prober.is_at_fault:
                raise
            if reason := file.reason_to_skip():
                messages.remarks.append((file.name, [reason]))
            else:
                messages.refused.append(str(error))
            continue
        if isinstance(network, LoadedNetwork):
            messages.remarks.append((file.name, network.remarks))
        yield network


def _read_rows(prober: Prober, rows: TableRows, messages: Messages) -> Iterator[LoadedNetwork]:
    for name, text, weights, reference in table.networks_in(*rows):
        architecture = parse_architecture(text)
        factory = get_family(architecture.family).config_of(architecture).import_path
        if factory and factory != prober.config.import_path:
            raise InputError(
                f"{rows.file} holds networks that your own code builds. Name it: --factory {factory}"
            )
        try:
            yield prober.admit(network_of_row(name, architecture, weights, reference))
        except InputError as error:
            if prober.is_at_fault:
                raise
            messages.refused.append(str(error))


def respond_on_ray(
    job: Job[Prober], context: Context, shards: Sequence[Networks]
) -> list[tuple[Output, Messages]]:
    """Return where each shard's responses lie. Those in the job's work folder are not computed again."""
    items = {f"{index:06d}": shard for index, shard in enumerate(shards)}
    receipts = run_shards(
        job,
        context,
        WithDevice(partial(_respond, job.config)),
        items,
        "trace",
        publish=False,
        redo_if="refused",
    )
    return [(receipt.output, Messages(**receipt.facts)) for receipt in receipts.values()]


def _respond(prober: Prober, worker: Worker, name: str, shard: Networks, output: Output) -> Facts:
    prober, messages, arrays, rows = (
        replace(prober, device=worker.device),
        Messages(),
        dict[str, np.ndarray](),
        [],
    )
    for row, responses in enumerate(prober.respond(read_shard(prober, shard, messages))):
        arrays |= {f"output {row}": responses.output, f"hidden {row}": np.ascontiguousarray(responses.hidden)}
        rows.append([responses.name, responses.layer_names, responses.widths, responses.base])
    output.write("responses.safetensors", safetensors.numpy.save(arrays))
    output.write("responses.json", json.dumps({"format_version": 1, "networks": rows}).encode())
    return {"refused": messages.refused, "remarks": messages.remarks}


def stored_responses(shard: Output) -> Iterator[Responses]:
    arrays = safetensors.numpy.load((shard.folder / "responses.safetensors").read())
    for row, (name, layers, widths, base) in enumerate(
        (shard.folder / "responses.json").read_json()["networks"]
    ):
        yield Responses(
            name, tuple(layers), tuple(widths), arrays[f"output {row}"].copy(), arrays[f"hidden {row}"], base
        )
