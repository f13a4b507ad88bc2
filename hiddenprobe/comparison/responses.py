"""What is compared of a network: its outputs, and each unit's response to every probe."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError, Unreadable, as_public_errors
from hiddenprobe.io.folders.parts import BATCH_BYTES
from hiddenprobe.io.networks import LoadedNetwork, Network, batch_of, read_or_refuse
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.family import Bank
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.registry import get_family
from hiddenprobe.networks.trace import Trace, same_response_warning
from hiddenprobe.probes.fixed import random_bank
from hiddenprobe.probes.given import RANDOM_TOKENS, argument_bank

DEFAULT_PROBES, MIN_PROBES, MAX_PROBES = 128, 4, 2048
BATCH_SIZE = 64
# A unit is constant if it varies by less than this many of its type's smallest steps.
ROUNDING_STEPS = {torch.float16: 2, torch.float32: 32}


class Responses(NamedTuple):
    """One network's responses. N counts probes. A diverged network has no layers and no outputs."""

    name: str
    layer_names: tuple[str, ...]
    widths: tuple[int, ...]
    output: np.ndarray  # (N, outputs)
    hidden: np.ndarray  # (units, N), with zeros for a unit that is constant
    base: str | None = None  # a digest of the model whose responses were subtracted

    @classmethod
    def diverged(cls, name: str) -> "Responses":
        return cls(name, (), (), np.empty((0, 0), np.float32), np.empty((0, 0), np.float32))


def responses_in(traced: Trace, names: Sequence[str]) -> Iterator[Responses]:
    """Yield each network's responses, from a trace of all layers. That of a channel is its mean."""
    rounding = ROUNDING_STEPS[traced.hidden.dtype] * torch.finfo(traced.hidden.dtype).eps
    outputs, means = traced.output.float().cpu().numpy(), traced.hidden[..., 0].float().cpu().numpy()
    for name, architecture, output, padded in zip(names, traced.architectures, outputs, means, strict=True):
        hidden = padded[: sum(architecture.widths)]
        if not (np.isfinite(output).all() and np.isfinite(hidden).all()):
            yield Responses.diverged(name)
            continue
        sizes = np.abs(hidden).max(1)
        # A difference from a base is rounded as coarsely as the two states were.
        noise = max(1e-5, 1e-4 * sizes.max()) if architecture.subtracted_base else 0
        varies = np.ptp(hidden / 2, 1) > np.maximum(rounding * sizes, noise) / 2
        layers = architecture.layer_names, architecture.widths
        yield Responses(name, *layers, output.copy(), hidden * varies[:, None], architecture.subtracted_base)


def check_probe_count(count: int) -> None:
    if not MIN_PROBES <= count <= MAX_PROBES:
        raise InputError(f"probes: a comparison takes {MIN_PROBES} to {MAX_PROBES:,} of them, not {count:,}.")


@dataclass
class Prober:
    """Reads networks and runs them on one bank, which it makes for the first of them.

    Attributes:
        config: The architecture settings.
        probes: A count, or what `argument_bank` takes.
        device: Where the networks run.
        warnings: What the user must be told of the probes and of the first network.
    """

    config: ArchitectureConfig
    probes: Any = None
    device: torch.device | str = "cpu"
    bank: Bank = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    first: LoadedNetwork | None = None  # without its weights
    is_at_fault: bool = False  # whether the probes were refused, which no other network will mend

    def read(self, network: Network, name: str) -> LoadedNetwork | Responses:
        """Return the network, or its responses if it has diverged. Raise InputError if it is unusable."""
        try:
            loaded = read_or_refuse(network, name, self.config)
        except Unreadable as error:
            if error.reason == "not finite":
                return Responses.diverged(name)
            raise InputError(f"{name}: {error}.") from None
        return self.admit(loaded)

    def admit(self, network: LoadedNetwork) -> LoadedNetwork:
        """Return the network, if it takes the probes that the first one did."""
        if self.first is None:
            self.is_at_fault = True
            self._make_bank(network)
            self.is_at_fault = False
            self.first = network._replace(weights=np.empty(0, np.float32))
        own, first = network.architecture, self.first.architecture
        if own.family != first.family or not get_family(own.family).takes_same_probes(own, first):
            raise InputError(
                f"{network.name} takes other inputs than {self.first.name}: {own.family} "
                f"{list(own.input_shape)}, and not {first.family} {list(first.input_shape)}."
            )
        return network

    def respond(self, networks: Iterable[LoadedNetwork | Responses]) -> Iterator[Responses]:
        """Yield the responses of what `read` returned, in order."""
        batch, size = list[LoadedNetwork](), 0
        for network in networks:
            if isinstance(network, LoadedNetwork):
                batch.append(network)
                size += network.weights.nbytes
            if isinstance(network, Responses) or len(batch) == BATCH_SIZE or size >= BATCH_BYTES:
                yield from self._run(batch)
                batch, size = [], 0
            if isinstance(network, Responses):
                yield network
        yield from self._run(batch)

    def _run(self, batch: list[LoadedNetwork]) -> Iterator[Responses]:
        for _, group in groupby(batch, lambda network: network.architecture.outputs):
            alike = list(group)
            yield from responses_in(self._trace(alike), [network.name for network in alike])

    @torch.no_grad()
    @exact_float32()
    def _trace(self, networks: list[LoadedNetwork]) -> Trace:
        routes = {name: torch.from_numpy(route).to(self.device) for name, route in self.bank.items()}
        with as_public_errors(None):
            return trace(batch_of(networks).to(self.device), routes, Capture())

    def _make_bank(self, network: LoadedNetwork) -> None:
        architecture, probes = network.architecture, DEFAULT_PROBES if self.probes is None else self.probes
        if isinstance(probes, Integral):
            check_probe_count(int(probes))
            self.bank = random_bank(architecture, int(probes), 0, self.config.input_range)
            if "token_ids" in self.bank:
                self.warnings.append(RANDOM_TOKENS)
        else:
            self.bank = argument_bank(architecture, probes)
            check_probe_count(sum(map(len, self.bank.values())))
        family = get_family(architecture.family)
        if self.config.family == family.name and not family.reads_folders:
            self.warnings += family.rehearse(batch_of([network]), self.config, Capture(), False)
            self.warnings += filter(None, [same_response_warning(self._trace([network]))])
