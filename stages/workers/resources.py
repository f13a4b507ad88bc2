"""How much of the cluster each stage takes. Resources are never part of a key."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import Settings

WAIT_ADVICE = "Ask for less, or set resources.wait_for_autoscaling=true if more nodes will come."
CPU_FALLBACK = "HIDDENPROBE_CPU_FALLBACK"  # at 1, a worker whose GPU is unusable computes on the CPU
BUILD_ON_CPUS = "build on CPUs"  # the section `build`, for a recipe that has no use for a GPU
MAX_SIDE_BY_SIDE = 16


class Workers(Settings):
    parallel: PositiveInt | None = Field(
        None, description="Workers that run at once. The default is as many as fit."
    )
    cpus: PositiveInt = Field(1, description="CPUs for each worker.")


class BuildWorkers(Workers):
    shard_size: PositiveInt = Field(
        8, description="Runs, or batches of runs that train together, in one shard on a CPU."
    )
    gpus: float | None = Field(
        None,
        ge=0,
        le=1,
        description="A whole GPU or a fraction of one. The default is 1 if the cluster has any. "
        "`build-wild-park` takes none.",
    )


class FetchWorkers(Workers):
    parallel: PositiveInt | None = Field(
        4, description="Connections at once. Hosts throttle those who open many."
    )
    part_mb: PositiveFloat = Field(64, description="The size of one part of a download.")
    retries: NonNegativeInt = Field(6, description="Tries after the first.")
    backoff: NonNegativeFloat = Field(
        1.0, description="Seconds before the first retry. Each further pause doubles."
    )
    timeout: PositiveFloat = Field(60, description="Seconds for which a host may stay silent.")


class IngestWorkers(Workers):
    shard_size: PositiveInt = Field(4096, description="Networks in one shard.")


class DeviceWorkers(Settings):
    parallel: PositiveInt | None = Field(
        None, description="Workers that run at once. The default is as many as fit."
    )
    # The default depends on the cluster alone, because the number of threads changes rounding, and a resumed
    # fit must equal an unbroken one.
    cpus: PositiveInt | None = Field(
        None, description="CPUs for each worker. The default is a quarter of the largest node's, from 1 to 4."
    )
    gpus: float | None = Field(
        None,
        ge=0,
        le=1,
        description="A whole GPU or a fraction of one. The default is 1 if the cluster has any.",
    )


class TraceWorkers(DeviceWorkers):
    batch_size: PositiveInt | None = Field(
        None, description="Networks that run together. By default it follows the bytes that they take."
    )


class TrainWorkers(DeviceWorkers):
    parallel: PositiveInt | None = Field(
        None, description="Workers, or groups of them, that run at once. The default is as many as fit."
    )
    side_by_side: int = Field(
        1,
        ge=1,
        le=MAX_SIDE_BY_SIDE,
        description="The most fits that one worker runs at once on a GPU's fast path, if memory allows. "
        "More than one has not been tried on a GPU.",
    )
    workers: PositiveInt = Field(1, description="Workers that share each batch of one fit, under DDP.")
    memory_mb: PositiveFloat | None = Field(
        None,
        description="What one worker's loaded splits may take. A split that does not fit is read from local "
        "disk. The default is half of the worker's share of its node.",
    )


class Resources(Settings):
    """The `resources` section. Changing it redoes nothing."""

    wait_for_autoscaling: bool = Field(
        False, description="Wait for nodes that can meet a request, rather than refuse it."
    )
    fast_path: bool = Field(
        True, description="Whether `trace` and fits on CUDA may use the Triton kernels, CUDA graphs and TF32."
    )
    fetch: FetchWorkers = Field(FetchWorkers(), description="For downloading a published zoo.")
    ingest: IngestWorkers = Field(IngestWorkers(), description="For reading checkpoints into the zoo table.")
    build: BuildWorkers = Field(BuildWorkers(), description="For training a zoo.")
    pad: Workers = Field(Workers(), description="For padding the networks to common shapes.")
    trace: TraceWorkers = Field(TraceWorkers(), description="For running the networks on the fixed bank.")
    train: TrainWorkers = Field(
        TrainWorkers(), description="For fits, a sweep's trials, transfers and a learned bank."
    )

    def request(self, section: str, nodes: Sequence[Machine]) -> Request:
        """Size a section's workers for these nodes, or raise InputError if they cannot fit."""
        if section == BUILD_ON_CPUS:
            section, settings = "build", self.build.model_copy(update={"gpus": 0})
        else:
            settings = getattr(self, section)
        request = fit_request(settings, section, nodes, self.wait_for_autoscaling)
        shares_gpu = section == "train" and request.gpus and request.workers == 1 and self.fast_path
        return replace(
            request,
            cpu_fallback=os.environ.get(CPU_FALLBACK) == "1",
            fast_path=self.fast_path,
            side_by_side=self.train.side_by_side if shares_gpu else 1,
        )


class Machine(NamedTuple):
    """What one node of the cluster has."""

    cpus: float
    gpus: float
    memory: float

    def holds(self, cpus: int, gpus: float) -> int:
        """How many workers of that size fit. Fractions of two GPUs do not add up to one worker's."""
        return int(min(self.cpus // cpus, self.gpus * math.floor(1 / gpus + 1e-9) if gpus else math.inf))


@dataclass(frozen=True)
class Request:
    """What one worker takes, how many workers make a group, and how many groups may run at once."""

    cpus: int
    gpus: float
    parallel: int
    workers: int
    memory: float  # bytes for one worker's loaded splits
    wait: bool  # for an autoscaler, if no node can meet the request
    cpu_fallback: bool = False
    fast_path: bool = True
    side_by_side: int = 1  # the most tasks that one worker runs at once

    def room(self, nodes: Sequence[Machine]) -> int:
        """Return how many worker groups fit on `nodes`."""
        return sum(node.holds(self.cpus, self.gpus) for node in nodes) // self.workers

    def has_same_workers(self, other: Request) -> bool:
        return replace(other, memory=self.memory, side_by_side=self.side_by_side) == self

    def __str__(self) -> str:
        needs = "a worker needs" if self.workers == 1 else f"{self.workers} workers each need"
        return f"{needs} {self.cpus} CPUs and {self.gpus:g} GPUs"


def fit_request(
    settings: Workers | DeviceWorkers, section: str, nodes: Sequence[Machine], wait: bool
) -> Request:
    gpus = settings.gpus if isinstance(settings, DeviceWorkers | BuildWorkers) else 0
    if gpus is None:
        gpus = int(any(node.gpus for node in nodes))
    most_cpus = max((node.cpus for node in nodes if node.gpus or not gpus), default=0)
    cpus = settings.cpus or int(min(4, max(1, most_cpus // 4)))
    workers, megabytes = (
        (settings.workers, settings.memory_mb) if isinstance(settings, TrainWorkers) else (1, None)
    )
    memory_budgets = [node.memory / node.holds(cpus, gpus) / 2 for node in nodes if node.holds(cpus, gpus)]
    request = Request(
        cpus, gpus, 0, workers, megabytes * 2**20 if megabytes else min(memory_budgets, default=2**32), wait
    )
    room = request.room(nodes)
    if wait:  # asking for more than there is room for is what makes an autoscaler add nodes
        return replace(request, parallel=settings.parallel or max(room, 8))
    if not room:
        node_sizes = "; ".join(sorted({f"{node.cpus:g} CPUs and {node.gpus:g} GPUs" for node in nodes}))
        raise InputError(f"resources.{section}: {request}, but the nodes have {node_sizes}. {WAIT_ADVICE}")
    return replace(request, parallel=min(settings.parallel or room, room))
