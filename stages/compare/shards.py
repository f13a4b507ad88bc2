"""Run the networks that a command line names on a pool of actors, and bring back their responses."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial

import numpy as np
import safetensors.numpy

from hiddenprobe.comparison.prober import ResponseProber
from hiddenprobe.comparison.responses import Responses
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source, in_shards
from stages.jobs.files import Output
from stages.jobs.shards import Facts, WithDevice, run_shards
from stages.jobs.stage import Context, Job
from stages.workers.worker import Worker

SHARD_SIZE = 256  # checkpoints


def respond_on_workers(
    job: Job[ResponseProber], context: Context, sources: Sequence[Source], log: ReadingLog
) -> Iterator[Responses]:
    """Yield the responses, in order. A shard in the work folder is kept, unless it had a refusal."""
    items = {f"{index:06d}": shard for index, shard in enumerate(in_shards(sources, SHARD_SIZE))}
    function = WithDevice(partial(_respond, job.config))
    for receipt in run_shards(
        job, context, function, items, "trace", publish=False, redo_if="refusals"
    ).values():
        log.extend(ReadingLog(**receipt.facts))
        yield from _stored_responses(receipt.output)


def _respond(
    prober: ResponseProber, worker: Worker, name: str, sources: list[Source], output: Output
) -> Facts:
    log, arrays, rows = ReadingLog(), dict[str, np.ndarray](), []
    for row, responses in enumerate(replace(prober, device=worker.device).respond(sources, log)):
        fields = responses._asdict()
        arrays |= {f"{key} {row}": np.ascontiguousarray(fields.pop(key)) for key in ("output", "hidden")}
        rows.append(fields)
    output.write("responses.safetensors", safetensors.numpy.save(arrays))
    output.write("responses.json", json.dumps({"format_version": 2, "networks": rows}).encode())
    return asdict(log)


def _stored_responses(shard: Output) -> Iterator[Responses]:
    arrays = safetensors.numpy.load((shard.folder / "responses.safetensors").read())
    for row, fields in enumerate((shard.folder / "responses.json").read_json()["networks"]):
        fields |= {key: tuple(fields[key]) for key in ("layer_names", "widths")}
        yield Responses(**fields, output=arrays[f"output {row}"].copy(), hidden=arrays[f"hidden {row}"])
