"""Read and run networks on the workers, and bring back what is compared of them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import safetensors.numpy

from hiddenprobe.comparison.fingerprints import Fingerprint
from hiddenprobe.comparison.observing import Observation, observe
from hiddenprobe.comparison.origins import Statements
from hiddenprobe.comparison.prober import ResponseProber
from hiddenprobe.comparison.responses import Responses
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source, in_shards
from stages.jobs.files import Output
from stages.jobs.shards import Facts, WithDevice, run_shards
from stages.jobs.stage import Context, Job
from stages.workers.worker import Worker

SHARD_SIZE = 256  # checkpoints
PARTS = {"fingerprint": Fingerprint, "statements": Statements, "responses": Responses}


def observe_on_workers(
    job: Job[Any], context: Context, prober: ResponseProber, sources: Sequence[Source], log: ReadingLog
) -> Iterator[Observation]:
    """Yield the observations, in order. A shard in the work folder is kept, unless it lacks a witness."""
    items = {f"observed-{index:06d}": shard for index, shard in enumerate(in_shards(sources, SHARD_SIZE))}
    function = WithDevice(partial(_observe, prober))
    for receipt in run_shards(job, context, function, items, "trace", False, "is_incomplete").values():
        log.extend(ReadingLog(**receipt.facts["log"]))
        yield from _stored_observations(receipt.output)


def _observe(
    prober: ResponseProber, worker: Worker, name: str, sources: list[Source], output: Output
) -> Facts:
    log, arrays, rows = ReadingLog(), dict[str, np.ndarray](), []
    for row, observation in enumerate(observe(replace(prober, device=worker.device), sources, log)):
        plain: dict[str, Any] = {"name": observation.name}
        for part in PARTS:
            fields = value._asdict() if (value := getattr(observation, part)) else {}
            for key in [key for key in fields if isinstance(fields[key], np.ndarray)]:
                arrays[f"{row} {part} {key}"] = np.ascontiguousarray(fields.pop(key))
            plain[part] = fields
        rows.append(plain)
    output.write("observations.safetensors", safetensors.numpy.save(arrays))
    output.write("observations.json", json.dumps({"format_version": 1, "networks": rows}).encode())
    did_not_run = bool(prober.bank) and not all(row["responses"] for row in rows)
    return {"log": asdict(log), "is_incomplete": bool(log.refusals) or did_not_run}


def _stored_observations(shard: Output) -> Iterator[Observation]:
    arrays = safetensors.numpy.load((shard.folder / "observations.safetensors").read())
    for row, plain in enumerate((shard.folder / "observations.json").read_json()["networks"]):
        parts = {part: _restored(kind, plain[part], arrays, f"{row} {part}") for part, kind in PARTS.items()}
        yield Observation(plain["name"], **parts)


def _restored(kind: Any, fields: Mapping[str, Any], arrays: Mapping[str, np.ndarray], prefix: str) -> Any:
    if not fields:
        return None
    return kind(
        *(_tuples(fields[key]) if key in fields else arrays[f"{prefix} {key}"].copy() for key in kind._fields)
    )


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
