"""From sources to what is kept of their traces, on a bank that is made for the first network."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from numbers import Integral
from typing import Any, Generic, TypeVar

import torch

from hiddenprobe.core.errors import InputError, NotFinite, RunError, as_public_errors
from hiddenprobe.io.batches import batch_of, batched
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.read import Rejected, checked_against, read_networks, usable
from hiddenprobe.io.sources import Source
from hiddenprobe.kernels.batch_sizes import BatchSizer
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.family import Bank
from hiddenprobe.networks.registry import get_family
from hiddenprobe.networks.trace import Trace
from hiddenprobe.zoo.tracer import Tracer, routes_on

BATCH_SIZE = 64
CPU_BATCH_BYTES = 2**21  # of weights, so that their copies stay in the cache
Kept = TypeVar("Kept")


@dataclass
class Prober(ABC, Generic[Kept]):
    """Reads networks and runs them on one bank.

    Attributes:
        config: The architecture settings.
        probes: What `make_bank` takes.
        device: Where the networks run.
        warnings: What the user must be told of the bank and of the first network.
        first: The name and architecture of the network that the bank was made for.
    """

    config: ArchitectureConfig
    probes: Any = None
    device: torch.device | str = "cpu"
    bank: Bank = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    first: tuple[str, Architecture] | None = None

    @property
    def has_real_inputs(self) -> bool:
        return self.probes is not None and not isinstance(self.probes, Integral)

    @property
    def capture(self) -> Capture:
        return Capture()

    @abstractmethod
    def bank_for(self, architecture: Architecture) -> tuple[Bank, list[str]]:
        """Return the bank, and any warnings about it."""

    @abstractmethod
    def keep(self, trace: Trace, networks: list[LoadedNetwork]) -> Iterable[Kept]:
        """Return what is kept of each network of a batch."""

    @abstractmethod
    def diverged(self, name: str) -> Kept:
        """Return what stands for a network whose weights are not finite."""

    def rehearse(self, network: LoadedNetwork) -> list[str]:
        """Try the first network. Return warnings, or raise if it cannot run."""
        return get_family(self.config.family).rehearse(batch_of([network]), self.config, Capture(), False)

    def prepare(self, sources: Iterable[Source]) -> None:
        """Make the bank, by reading as far as the first usable network."""
        network = next(usable(read_networks(sources, self.config), ReadingLog()), None)
        if network:
            self._make_bank(network)

    def respond(self, sources: Iterable[Source], log: ReadingLog) -> Iterator[Kept]:
        """Yield what is kept of each network, in order."""
        max_bytes = CPU_BATCH_BYTES if torch.device(self.device).type == "cpu" else None
        results = map(self._admit, read_networks(sources, self.config))
        for have_diverged, stretch in groupby(results, _has_diverged):
            if have_diverged:
                yield from (self.diverged(result.name) for result in stretch)
                continue
            for _, alike in groupby(usable(stretch, log), lambda network: network.architecture.outputs):
                for batch in batched(alike, BATCH_SIZE, max_bytes):
                    yield from self._run_those_that_can(batch, log)

    def _run_those_that_can(self, networks: list[LoadedNetwork], log: ReadingLog) -> list[Kept]:
        try:
            return self._run(networks)
        except (InputError, RunError) as error:
            if len(networks) > 1:
                return [each for network in networks for each in self._run_those_that_can([network], log)]
            if log.strict:
                raise
            log.refuse(str(error))
            return []

    def _admit(self, result: LoadedNetwork | Rejected) -> LoadedNetwork | Rejected:
        """Reject a network that does not take the probes of the first."""
        if isinstance(result, Rejected):
            return result
        (first_name, first), own = self.first or self._make_bank(result), result.architecture
        if own.family == first.family and get_family(own.family).takes_same_probes(own, first):
            return checked_against(self.bank, result)
        message = (
            f"{result.name} takes other inputs than {first_name}: {own.family} "
            f"{list(own.input_shape)}, and not {first.family} {list(first.input_shape)}."
        )
        return Rejected(result.name, InputError(message))

    def _run(self, networks: list[LoadedNetwork]) -> list[Kept]:
        device = torch.device(self.device)
        tracer = Tracer(routes_on(self.bank, device), self.capture, BatchSizer(device, BATCH_SIZE))
        responses: list[Kept] = []
        with as_public_errors(None):
            for rows, trace in tracer.run(batch_of(networks).to(device).take, len(networks)):
                responses += self.keep(trace, networks[rows.start : rows.stop])
        return responses

    def _make_bank(self, network: LoadedNetwork) -> tuple[str, Architecture]:
        self.bank, self.warnings = self.bank_for(network.architecture)
        if self.config.family == network.architecture.family:  # a zoo table's may be another
            self.warnings += self.rehearse(network)
        self.first = network.name, network.architecture
        return self.first


def _has_diverged(result: LoadedNetwork | Rejected) -> bool:
    return isinstance(result, Rejected) and isinstance(result.error, NotFinite)
