"""Compare a zoo's networks by their cached traces: what is alike, what is odd, and what came from what."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from pydantic import Field

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import Settings
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.config import Patterns
from hiddenprobe.probes import fixed
from hiddenprobe.zoo import traces
from stages.fitting.cached import cached_batches
from stages.fitting.fits import BANK_FILE
from stages.jobs.files import Artifact
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import CompareSummary, PadSummary, inventory_of

if TYPE_CHECKING:
    from hiddenprobe.comparison.responses import Responses


class CompareConfig(Settings):
    parents: Patterns | None = Field(
        None, description="The networks of the zoo that the others may have come from, by name or by pattern."
    )


def run(job: Job[CompareConfig], context: Context) -> CompareSummary:
    from hiddenprobe.comparison.comparing import MixedBases, compare_networks, compare_responses
    from hiddenprobe.comparison.prober import ResponseProber
    from hiddenprobe.comparison.responses import check_probe_count
    from stages.compare import report, summary

    bank = fixed.from_bytes((job.inputs["probes"].folder / BANK_FILE).read())
    check_probe_count(sum(map(len, bank.values())))
    context.progress(job, 0, "comparing")
    traced, zoo, log = job.inputs["trace"], PadSummary.of(job.inputs["pad"]).zoo, ReadingLog()
    names = set(arrow.read(traced.locations(), traces.SCHEMA, ["model_id"])[0].to_pylist())
    sources = _comparable_sources(job, names)
    config = job.labels.folder.zoo.architecture if job.labels else zoo.config
    prober = ResponseProber(config, bank=bank, first=("the others", zoo.architecture))
    uncached = list(prober.respond([source for source in sources if source.name not in names], log))
    for message in log.refusals:
        context.warn_once(f"This is not compared: {message}")
    names |= {responses.name for responses in uncached}
    parents = _matching(sorted(names), job.config.parents or ())
    networks = names - parents
    try:
        comparison, warnings = compare_responses(
            _responses(traced, uncached, networks), _responses(traced, uncached, parents), by_name=True
        )
    except MixedBases:  # the cache holds differences from one base, and so is of no use
        of_networks = [source for source in sources if source.name in networks]
        of_parents = [source for source in sources if source.name in parents]
        comparison, _, warnings = compare_networks(of_networks, of_parents, prober, log)
    for warning in warnings:
        context.warn_once(warning)
    for name, content in report.files(comparison, bank).items():
        job.output.write(name, content)
    return CompareSummary(lines=summary.lines(comparison, bank), note=f"{len(networks):,} networks")


def _comparable_sources(job: Job[CompareConfig], cached: set[str]) -> list[Source]:
    """Return a folder's networks. Those that diverged, or have other outputs or bases, are not cached."""
    if not job.labels:
        return []
    inventory = inventory_of(job.inputs["zoo"])
    encodings = {facts.architecture.input_encoding for facts in inventory.networks if facts.name in cached}
    names = {facts.name for facts in inventory.networks if facts.architecture.input_encoding in encodings}
    names |= {entry.name for entry in inventory.unusable if entry.has_diverged}
    return [source for source in job.labels.folder.sources if source.name in names]


def _matching(names: Sequence[str], patterns: Sequence[str]) -> set[str]:
    matched = set()
    for pattern in patterns:
        if not (matches := {name for name in names if name == pattern or fnmatchcase(name, pattern)}):
            raise InputError(f"compare.parents: '{pattern}' matches no network. One is called '{names[0]}'.")
        matched |= matches
    return matched


def _responses(traced: Artifact, uncached: Sequence[Responses], wanted: set[str]) -> Iterator[Responses]:
    from hiddenprobe.comparison.responses import responses_in

    yield from (responses for responses in uncached if responses.name in wanted)
    for batch, rows in cached_batches(traced) if wanted else ():
        of_batch = responses_in(batch, rows["model_id"].to_pylist(), is_cached=True)
        yield from (responses for responses in of_batch if responses.name in wanted)


STAGE = Stage("compare", 2, run)
