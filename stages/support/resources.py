"""How much of the cluster each stage takes. Resources are never part of a key."""

from __future__ import annotations

import math
from dataclasses import dataclass

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from hiddenprobe.errors import InputError
from hiddenprobe.settings import Settings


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


class Resources(Settings):
    wait_for_autoscaling: bool = False
    fetch: FetchWorkers = FetchWorkers()
    ingest: IngestWorkers = IngestWorkers()
    build: BuildWorkers = BuildWorkers()
    pad: Workers = Workers()
    trace: TraceWorkers = TraceWorkers()
    train: DeviceWorkers = DeviceWorkers()

    def request(self, section: str) -> Request:
        """Fit a section to the connected cluster, or say why it never will."""
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        sizes = [(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes]
        return fit_request(getattr(self, section), section, sizes, self.wait_for_autoscaling)


@dataclass(frozen=True)
class Request:
    """What one worker takes, and how many may run at once."""

    cpus: int
    gpus: float
    parallel: int


def fit_request(
    asked: Workers | DeviceWorkers, section: str, nodes: list[tuple[float, float]], wait: bool
) -> Request:
    gpus = asked.gpus if isinstance(asked, DeviceWorkers) else 0
    if gpus is None:
        gpus = int(any(node_gpus for _, node_gpus in nodes))
    cpus = asked.cpus
    if cpus is None:
        largest = max((c for c, g in nodes if g or not gpus), default=0)
        cpus = int(min(4, max(1, largest // 4)))
    room = sum(int(min(c // cpus, g * math.floor(1 / gpus + 1e-9) if gpus else math.inf)) for c, g in nodes)
    if wait:
        # Asking for more than there is room for is what makes an autoscaler add nodes.
        return Request(cpus, gpus, asked.parallel or max(room, 16))
    if not room:
        have = "; ".join(f"{c:g} CPUs and {g:g} GPUs" for c, g in sorted(set(nodes)))
        raise InputError(
            f"resources.{section}: a worker needs {cpus} CPUs and {gpus:g} GPUs, but the nodes have "
            f"{have}. Ask for less, or set resources.wait_for_autoscaling=true if more nodes will come."
        )
    return Request(cpus, gpus, min(asked.parallel or room, room))
