"""How much of the cluster each stage takes. Resources are never part of a key."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.settings import Settings

WAIT_ADVICE = "Ask for less, or set resources.wait_for_autoscaling=true if more nodes will come."
CPU_FALLBACK = "HIDDENPROBE_CPU_FALLBACK"  # at 1, a worker whose GPU is unusable computes on the CPU


class Workers(Settings):
    # How many run at once. The default is as many as the cluster holds.
    parallel: PositiveInt | None = None
    cpus: PositiveInt = 1


class BuildWorkers(Workers):
    # Pieces of work in one shard, which is what a killed run loses.
    shard_size: PositiveInt = 8


class FetchWorkers(Workers):
    # Hosts throttle those who open many connections.
    parallel: PositiveInt | None = 4
    part_mb: PositiveFloat = 64
    # Tries after the first, with pauses that double from `backoff` seconds.
    retries: NonNegativeInt = 6
    backoff: NonNegativeFloat = 1.0
    timeout: PositiveFloat = 60


class IngestWorkers(Workers):
    # Networks in one shard.
    shard_size: PositiveInt = 4096


class DeviceWorkers(Settings):
    parallel: PositiveInt | None = None
    # The default is a quarter of the largest node, from 1 to 4. It depends on the cluster alone, because
    # the number of threads changes rounding and a resumed fit must equal an unbroken one.
    cpus: PositiveInt | None = None
    # A whole GPU or a share of one. The default is 1 where the cluster has any, and otherwise 0.
    gpus: float | None = Field(None, ge=0, le=1)


class TraceWorkers(DeviceWorkers):
    batch_size: PositiveInt = 32


class TrainWorkers(DeviceWorkers):
    # Workers that share each batch of one fit.
    workers: PositiveInt = 1
    # What one worker's data may take; a split that does not fit is read from local disk. The default is
    # half of the worker's share of its node.
    memory_mb: PositiveFloat | None = None


class Resources(Settings):
    wait_for_autoscaling: bool = False
    fetch: FetchWorkers = FetchWorkers()
    ingest: IngestWorkers = IngestWorkers()
    build: BuildWorkers = BuildWorkers()
    pad: Workers = Workers()
    trace: TraceWorkers = TraceWorkers()
    train: TrainWorkers = TrainWorkers()

    def request(self, section: str) -> Request:
        """Fit a section to the connected cluster, or say why it never will."""
        request = fit_request(getattr(self, section), section, live_nodes(), self.wait_for_autoscaling)
        return replace(request, cpu_fallback=os.environ.get(CPU_FALLBACK) == "1")


class Node(NamedTuple):
    cpus: float
    gpus: float
    memory: float

    def holds(self, cpus: int, gpus: float) -> int:
        """How many workers of that size fit. Shares of two GPUs do not add up to one worker's."""
        return int(min(self.cpus // cpus, self.gpus * math.floor(1 / gpus + 1e-9) if gpus else math.inf))


def live_nodes() -> list[Node]:
    import ray

    found = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(*(each.get(name, 0) for name in ("CPU", "GPU", "memory"))) for each in found]


@dataclass(frozen=True)
class Request:
    """What one worker takes, how many workers make a team, and how many teams may run at once."""

    cpus: int
    gpus: float
    parallel: int
    workers: int
    memory: float
    wait: bool
    cpu_fallback: bool = False

    def room(self, nodes: Sequence[Node]) -> int:
        return sum(node.holds(self.cpus, self.gpus) for node in nodes) // self.workers

    def __str__(self) -> str:
        each = "a worker needs" if self.workers == 1 else f"{self.workers} workers each need"
        return f"{each} {self.cpus} CPUs and {self.gpus:g} GPUs"

    def check(self) -> None:
        """Stop work that would otherwise wait for ever for a node that has died."""
        if not self.wait and not self.room(live_nodes()):
            raise RunError(f"a node was lost, and those that are left cannot run it: {self}. {WAIT_ADVICE}")


def fit_request(asked: Workers | DeviceWorkers, section: str, nodes: Sequence[Node], wait: bool) -> Request:
    gpus = asked.gpus if isinstance(asked, DeviceWorkers) else 0
    if gpus is None:
        gpus = int(any(node.gpus for node in nodes))
    largest = max((node.cpus for node in nodes if node.gpus or not gpus), default=0)
    cpus = asked.cpus or int(min(4, max(1, largest // 4)))
    workers, megabytes = (asked.workers, asked.memory_mb) if isinstance(asked, TrainWorkers) else (1, None)
    shares = [node.memory / node.holds(cpus, gpus) / 2 for node in nodes if node.holds(cpus, gpus)]
    request = Request(
        cpus, gpus, 0, workers, megabytes * 2**20 if megabytes else min(shares, default=2**32), wait
    )
    room = request.room(nodes)
    if wait:  # asking for more than there is room for is what makes an autoscaler add nodes
        return replace(request, parallel=asked.parallel or max(room, 8))
    if not room:
        have = "; ".join(sorted({f"{node.cpus:g} CPUs and {node.gpus:g} GPUs" for node in nodes}))
        raise InputError(f"resources.{section}: {request}, but the nodes have {have}. {WAIT_ADVICE}")
    return replace(request, parallel=min(asked.parallel or room, room))
