"""The one comparison, over observations from anywhere: this process, a cluster, or the cache."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from operator import length_hint
from pathlib import Path
from typing import NamedTuple

from hiddenprobe.comparison.members import Member
from hiddenprobe.comparison.neighbours import Progress
from hiddenprobe.comparison.observing import Observation, observe
from hiddenprobe.comparison.origins import origins_of
from hiddenprobe.comparison.prober import ResponseProber
from hiddenprobe.comparison.responses import Responses
from hiddenprobe.comparison.result import Comparison
from hiddenprobe.comparison.signatures import signatures_of
from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.io.find import logs_by_name
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.registry import get_family
from hiddenprobe.networks.trace import SAME_RESPONSE

RAW_TRACES = (
    "The networks have different bases, so their own responses are compared, and not their differences."
)
Observe = Callable[[ResponseProber, Iterable[Source], ReadingLog], Iterable[Observation]]


class MixedBases(InputError):
    """Some responses are differences from one base, and others are not."""


class TooFewNetworks(InputError):
    """There is nothing to compare, perhaps because the other networks were refused."""


class Compared(NamedTuple):
    comparison: Comparison
    warnings: list[str]


@exact_float32()
def compare_observations(
    networks: Iterable[Observation],
    parents: Iterable[Observation],
    sources: Sequence[Source],
    log: ReadingLog,
    progress: Progress,
    prober: ResponseProber,
    by_name: bool = False,
) -> Compared:
    """Compare them. Only a small signature of each network is kept in memory.

    Args:
        networks: Those to compare. The rows are in their order.
        parents: The candidates for their parents.
        sources: Where their runs' logs are found. It need only be complete once both have been read.
        log: It is told of logs that are damaged.
        progress: It is told how far the work is.
        prober: What the networks were run by. Its bank too need only be there by then.
        by_name: Whether the rows are in the order of the names instead.
    """
    bases, ignore_probes, observed = set(), [], list[tuple[Observation, bool]]()

    def responses_of(observations: Iterable[Observation]) -> Iterator[Responses]:
        for observation in observations:
            responses = observation.responses
            observed.append((observation._replace(responses=None), responses is not None))
            if responses and responses.widths:  # it has not diverged
                bases.add(responses.base)
                ignore_probes.append(responses.ignores_probes)
            if len(bases) > 1:
                raise MixedBases(
                    "the networks have different bases. Name their folders, and not a zoo table."
                )
            yield responses or Responses.diverged(observation.name)

    signatures = list(signatures_of(responses_of(parents)))  # first, since a base among them shows at once
    candidates = len(signatures)
    signatures += signatures_of(responses_of(networks))
    if len(signatures) < 2 or len(signatures) == candidates:
        raise TooFewNetworks("compare needs at least two networks, or one and a parent.")

    names, logs = [observation.name for observation, _ in observed], logs_by_name(sources, log)
    origins = origins_of(names, [each.statements for each, _ in observed], list(map(logs.get, names)))
    members = [
        Member(observation.fingerprint, signature, origin, has_run)
        for (observation, has_run), signature, origin in zip(observed, signatures, origins, strict=True)
    ]
    sides = [members[candidates:], members[:candidates]]
    for side in sides if by_name else ():
        side.sort(key=lambda member: member.name)
    warnings = [SAME_RESPONSE] if ignore_probes and all(ignore_probes) else []
    comparison = Comparison(sides[0] + sides[1], len(sides[0]), progress, prober.bank, prober.has_real_inputs)
    return Compared(comparison, prober.warnings + warnings)


def compare_networks(
    networks: Iterable[Source],
    parents: Iterable[Source],
    prober: ResponseProber,
    log: ReadingLog,
    progress: Progress,
    observe: Observe = observe,
) -> Compared:
    """Read the networks, run those that can, and compare them.

    Args:
        networks: Those to compare.
        parents: Those that they may have come from. They are read first.
        prober: Their settings, probes and device.
        log: It is told of the files that were skipped or refused, and of the networks that did not run.
        progress: It is told how far the work is.
        observe: What reads and runs them, if not this process.
    """

    def compare_with(prober: ResponseProber) -> Compared:
        files: list[Source] = []

        def counted(sources: Iterable[Source], noun: str) -> Iterator[Source]:
            for done, source in enumerate(sources):
                progress(f"reading {noun}", done, length_hint(sources) or None)
                if isinstance(source.location, Path | Location):
                    files.append(source)
                yield source

        of_networks = observe(prober, counted(networks, "networks"), log)
        of_parents = observe(prober, counted(parents, "candidates"), log)
        return compare_observations(of_networks, of_parents, files, log, progress, prober)

    raw_config = get_family(prober.config.family).without_base(prober.config)
    if raw_config is None:
        return compare_with(prober)
    parents, networks = list(parents), list(networks)  # they may be read twice
    log_before = deepcopy(log)
    try:
        return compare_with(prober)
    except MixedBases:
        log.names_by_clause, log.refusals = log_before.names_by_clause, log_before.refusals
    comparison, warnings = compare_with(replace(prober, config=raw_config))
    return Compared(comparison, [RAW_TRACES, *warnings])
