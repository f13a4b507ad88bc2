"""What a ranking keeps of each network, from this process or from the cache."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from hiddenprobe.core.errors import InputError
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.io.find import logs_by_name
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.runs.logs import Logged
from hiddenprobe.io.sources import Source
from hiddenprobe.networks import summaries
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.config import ArchitectureConfig
from hiddenprobe.networks.family import Bank
from hiddenprobe.networks.trace import Trace
from hiddenprobe.probes.banks import make_bank
from hiddenprobe.probes.labels import ProbeTask, checked_labels
from hiddenprobe.ranking.settings import capture_for
from hiddenprobe.zoo.groups import near_copy_numbers
from hiddenprobe.zoo.inventory import NetworkFacts
from hiddenprobe.zoo.prober import Prober
from hiddenprobe.zoo.sketches import sketch_of

MAX_OUTPUTS = 2**28  # of all networks on all probes
FEW_OTHERS = 4
LAYERS, MAX_COLUMNS = 3, 512  # that a network's summaries stand for, and of each of their blocks


class Contender(NamedTuple):
    """A network to rank. One that diverged has only a name."""

    name: str
    architecture: Architecture | None = None
    output: np.ndarray | None = None  # (N, C)
    hidden_summaries: tuple[np.ndarray, ...] = ()  # only on random probes
    run: str = ""
    logged: Logged | None = None


class Ran(NamedTuple):
    networks: list[Contender]
    bank: Bank
    has_real_inputs: bool
    warnings: list[str]


def contenders_in(trace: Trace, names: Sequence[str]) -> Iterator[Contender]:
    blocks = []
    if trace.capture.layers is None:
        blocks = [
            block[:, summaries.sampled_columns(block.shape[1], MAX_COLUMNS)].float().numpy()
            for block in map(torch.Tensor.cpu, summaries.hidden_blocks(trace, LAYERS))
        ]
    outputs = trace.output.float().cpu().numpy()
    for row, (name, architecture) in enumerate(zip(names, trace.architectures, strict=True)):
        hidden = tuple(block[row] for block in blocks)
        is_finite = all(np.isfinite(each).all() for each in (outputs[row], *hidden))
        yield Contender(name, architecture, outputs[row], hidden) if is_finite else Contender(name)


def collected(contenders: Iterable[Contender]) -> list[Contender]:
    """Return them all, but refuse at once networks that answer different questions, or too many outputs."""
    kept, first, size = [], None, 0
    for each in contenders:
        kept.append(each)
        if each.output is None or each.architecture is None:
            continue
        first = first or (each.name, each.output.shape[1], each.architecture.predicts)
        if first[1:] != (each.output.shape[1], each.architecture.predicts):
            raise InputError(
                f"{each.name} has {each.output.shape[1]} outputs and {first[0]} has {first[1]}, or they "
                "are of different kinds. Only networks for one task can be ranked together."
            )
        if (size := size + each.output.size) > MAX_OUTPUTS:
            raise InputError(
                f"the networks' outputs on the probes are over {MAX_OUTPUTS:,} numbers, which is the limit. "
                "Give fewer probes."
            )
    return kept


def with_runs(
    contenders: list[Contender],
    runs: Mapping[str, str | None],
    facts: Sequence[NetworkFacts],
    logs: Mapping[str, Logged | None],
) -> list[Contender]:
    """Give each its training run: the one that its logs name, or else that of its near copies."""
    others = [each for each in facts if not runs.get(each.name)]
    numbers: Any = np.where(_crowd(others), -1, near_copy_numbers(others)) if others else []
    found = {each.name: f"near copies {number}" for each, number in zip(others, numbers, strict=True)}
    return [
        each._replace(run=runs.get(each.name) or found.get(each.name, each.name), logged=logs.get(each.name))
        for each in contenders
    ]


def _crowd(facts: Sequence[NetworkFacts]) -> np.ndarray:
    """Return which networks are in a majority of almost equal ones.

    Near copies are judged by the median distance, which such a majority sets itself. The others must lie far
    from it, so that the fine-tunes of one base are not taken for one run.
    """
    sketches = np.array([np.frombuffer(each.sketch, np.float32) for each in facts], np.float64)
    centre = np.median(sketches, 0)
    distances = np.linalg.norm(sketches - centre, axis=1)
    of_others = np.sort(distances)[-FEW_OTHERS:].min()
    is_near = distances < min(0.1 * of_others, 0.2 * np.linalg.norm(centre))
    return is_near & (is_near.mean() > 0.5)


@dataclass
class ContenderProber(Prober[Contender]):
    labels: np.ndarray | None = None
    task: ProbeTask | None = None
    facts: list[NetworkFacts] = field(default_factory=list)

    @property
    def capture(self) -> Capture:
        return capture_for(self.has_real_inputs)

    def bank_for(self, architecture: Architecture) -> tuple[Bank, list[str]]:
        bank, warnings = make_bank(self.probes, architecture, self.config.input_range)
        if self.labels is not None:  # now, and not after every network has run
            checked_labels(self.labels, sum(map(len, bank.values())), architecture, self.task)
        return bank, warnings

    def keep(self, trace: Trace, networks: list[LoadedNetwork]) -> Iterable[Contender]:
        for network in networks:
            sketch = sketch_of(network).tobytes()  # which also serves as its digest, since hashing is slow
            self.facts.append(
                NetworkFacts(network.name, network.architecture, self.config, sketch.hex(), 0, (), sketch)
            )
        return contenders_in(trace, [network.name for network in networks])

    def diverged(self, name: str) -> Contender:
        return Contender(name)


def run_networks(
    sources: Iterable[Source],
    config: ArchitectureConfig,
    probes: Any,
    device: torch.device | str,
    log: ReadingLog,
    labels: np.ndarray | None = None,
    task: ProbeTask | None = None,
) -> Ran:
    """Run each network once, in the order of the sources."""
    prober, files = ContenderProber(config, probes, device, labels=labels, task=task), list[Source]()

    def noted() -> Iterator[Source]:
        for source in sources:
            files.extend([source] if source.files() or source.objects else [])
            yield source

    contenders = collected(prober.respond(noted(), log))
    logs = logs_by_name(files, ReadingLog())
    runs = {name: str(logged.run) for name, logged in logs.items() if logged and logged.run}
    return Ran(
        with_runs(contenders, runs, prober.facts, logs), prober.bank, prober.has_real_inputs, prober.warnings
    )
