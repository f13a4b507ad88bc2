"""From sources to what is compared of each: its weights and, if it can run, its responses."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from hiddenprobe.comparison.fingerprints import Fingerprint, fingerprint_of
from hiddenprobe.comparison.origins import Statements, statements_in
from hiddenprobe.comparison.prober import ResponseProber
from hiddenprobe.comparison.responses import Responses
from hiddenprobe.core.errors import InputError, WrongTensors
from hiddenprobe.io.formats.zoo_table import ZooRows
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.read import Rejected, check_unchanged, lacks_settings, rejected, usable
from hiddenprobe.io.sources import Source
from hiddenprobe.io.state_dicts.saved_objects import has_layer_names
from hiddenprobe.io.weights import open_weights
from hiddenprobe.networks.config import ArchitectureConfig

ONLY_WEIGHTS = "networks compared by their weights alone, since"
NO_WEIGHTS = fingerprint_of([])


class Observation(NamedTuple):
    name: str
    fingerprint: Fingerprint
    statements: Statements = Statements()
    responses: Responses | None = None


def observe(prober: ResponseProber, sources: Iterable[Source], log: ReadingLog) -> Iterator[Observation]:
    """Yield each network's observation, in order. The log is told of those that lack a witness, or both."""
    weighed = ((source, weigh(source, prober.config, log)) for source in rows_apart(sources, log))
    for is_refused, stretch in groupby(weighed, lambda pair: isinstance(pair[1], Rejected)):
        if not is_refused:
            yield from _with_responses(prober, stretch, log)  # type: ignore[arg-type]
            continue
        for source, refusal in stretch:
            if prober.runs_networks and not lacks_settings(source, prober.config):
                responses = prober.respond([source], log)
                yield from (Observation(source.name, NO_WEIGHTS, responses=each) for each in responses)
            else:
                list(usable([refusal], log))  # type: ignore[list-item]


def rows_apart(sources: Iterable[Source], log: ReadingLog) -> Iterator[Source]:
    """Yield the sources, with one for each row of a zoo table."""
    for source in sources:
        if not isinstance(source.location, ZooRows):
            yield source
            continue
        try:
            yield from (Source(name, row) for name, row in source.location.read())
        except InputError as error:
            log.refuse(str(error))


def weigh(source: Source, config: ArchitectureConfig, log: ReadingLog) -> Observation | Rejected:
    """Return the source's observation without responses."""
    try:
        stored = open_weights(source, config)
        no_network = WrongTensors("it holds no matrix of weights")
        if not any(tensor.axes > 1 for tensor in stored.tensors.values()):
            raise no_network
        if not has_layer_names(stored.tensors) and (stray := rejected(source, no_network)).skip_reason:
            return stray
        fingerprint = fingerprint_of(stored.read())
        check_unchanged(source)
    except InputError as error:
        return rejected(source, error)
    for clause in stored.warnings:
        log.warn(clause, [source.name])
    statements = statements_in(stored.model_folder) if stored.model_folder else Statements()
    return Observation(source.name, fingerprint, statements)


def _with_responses(
    prober: ResponseProber, weighed: Iterable[tuple[Source, Observation]], log: ReadingLog
) -> Iterator[Observation]:
    waiting, run_log = deque[Observation](), ReadingLog()

    def runnable() -> Iterator[Source]:
        for source, observation in weighed:
            waiting.append(observation)
            if prober.runs_networks and _may_run(source, observation, prober.config, log):
                yield source

    for responses in prober.respond(runnable(), run_log):
        while (observation := waiting.popleft()).name != responses.name:
            yield observation
        yield observation._replace(responses=responses)
    yield from waiting
    for clause, names in run_log.names_by_clause.items():
        warned = set(log.names_by_clause.get(clause, ()))
        log.warn(clause, [name for name in names if name not in warned])
    log.warn(f"{ONLY_WEIGHTS} they cannot run", [message.rstrip(".") for message in run_log.refusals])


def _may_run(source: Source, observation: Observation, config: ArchitectureConfig, log: ReadingLog) -> bool:
    if lacks_settings(source, config):
        missing = config.missing()[0]
        reason = f"weights do not say their {missing}. Give the setting '{missing}' to compare responses too"
    elif 4 * observation.fingerprint.size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2:
        reason = "they would need over half of the memory to run"
    else:
        return True
    log.warn(f"{ONLY_WEIGHTS} {reason}", [source.name])
    return False
