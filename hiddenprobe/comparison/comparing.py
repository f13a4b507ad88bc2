"""The one comparison, over responses from any tracer: in this process, on a cluster, or from the cache."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from hiddenprobe.comparison.prober import ResponseProber
from hiddenprobe.comparison.responses import Responses
from hiddenprobe.comparison.result import Comparison
from hiddenprobe.comparison.signatures import signatures_of
from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import InputError
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.family import Bank
from hiddenprobe.networks.registry import get_family
from hiddenprobe.networks.trace import SAME_RESPONSE

RAW_TRACES = (
    "The networks have different bases, so their own responses are compared, and not their differences."
)
Respond = Callable[[ResponseProber, Iterable[Source], ReadingLog], Iterable[Responses]]


class MixedBases(InputError):
    """Some responses are differences from one base, and others are not."""


class TooFewNetworks(InputError):
    """There is nothing to compare, perhaps because the other networks were refused."""


class Compared(NamedTuple):
    comparison: Comparison
    bank: Bank
    warnings: list[str]


@exact_float32()
def compare_responses(
    networks: Iterable[Responses], parents: Iterable[Responses], by_name: bool = False
) -> tuple[Comparison, list[str]]:
    """Return the comparison, and any warnings. Only a small signature of each network is kept in memory.

    Its rows are in the order of the responses, or with `by_name` in that of the names.
    """
    bases, ignore_probes = set(), []

    def checked(all_responses: Iterable[Responses]) -> Iterator[Responses]:
        for responses in all_responses:
            if responses.widths:  # it has not diverged
                bases.add(responses.base)
                ignore_probes.append(responses.ignores_probes)
            if len(bases) > 1:
                raise MixedBases(
                    "the networks have different bases. Name their folders, and not a zoo table."
                )
            yield responses

    of_parents = list(signatures_of(checked(parents)))  # first, since a base among them shows at once
    of_networks = list(signatures_of(checked(networks)))
    if by_name:
        of_parents.sort(key=attrgetter("name"))
        of_networks.sort(key=attrgetter("name"))
    if not of_networks or len(of_networks) + len(of_parents) < 2:
        raise TooFewNetworks("compare needs at least two networks, or one and a parent.")
    warnings = [SAME_RESPONSE] if ignore_probes and all(ignore_probes) else []
    return Comparison(of_networks, of_parents), warnings


def compare_networks(
    networks: Iterable[Source],
    parents: Iterable[Source],
    prober: ResponseProber,
    log: ReadingLog,
    respond: Respond = ResponseProber.respond,
) -> Compared:
    """Run the networks and compare them. If they have different bases, their own responses are compared.

    Args:
        networks: Those to compare.
        parents: Those that they may have come from. They are read first.
        prober: Their settings, probes and device.
        log: It is told of the files that were skipped or refused.
        respond: What runs them, if not this process.
    """

    def compare_with(prober: ResponseProber) -> Compared:
        comparison, warnings = compare_responses(
            respond(prober, networks, log), respond(prober, parents, log)
        )
        return Compared(comparison, prober.bank, prober.warnings + warnings)

    raw_config = get_family(prober.config.family).without_base(prober.config)
    if raw_config is None:
        return compare_with(prober)
    parents, networks = list(parents), list(networks)  # they may be read twice
    log_before = deepcopy(log)
    try:
        return compare_with(prober)
    except MixedBases:
        log.names_by_clause, log.refusals = log_before.names_by_clause, log_before.refusals
    comparison, bank, warnings = compare_with(replace(prober, config=raw_config))
    return Compared(comparison, bank, [RAW_TRACES, *warnings])
