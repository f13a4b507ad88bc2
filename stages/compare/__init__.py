"""Compare a zoo's networks by their weights and cached traces: what is alike, odd and related."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from pydantic import Field

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import Settings
from hiddenprobe.io.formats.zoo_table import ZooRows
from hiddenprobe.io.log import ReadingLog
from hiddenprobe.io.sources import Source
from hiddenprobe.networks.config import Patterns
from hiddenprobe.probes import fixed
from hiddenprobe.zoo import traces
from stages.fitting.cached import cached_batches
from stages.fitting.fits import BANK_FILE
from stages.fitting.records import record_of
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import CompareSummary, PadSummary


class CompareConfig(Settings):
    parents: Patterns | None = Field(
        None,
        description="The zoo's candidates for the other networks' parents, by name or by pattern.",
    )


def run(job: Job[CompareConfig], context: Context) -> CompareSummary:
    from hiddenprobe.comparison import report, summary
    from hiddenprobe.comparison.comparing import MixedBases, compare_networks, compare_observations
    from hiddenprobe.comparison.observing import NO_WEIGHTS, ONLY_WEIGHTS, Observation, observe
    from hiddenprobe.comparison.prober import ResponseProber
    from hiddenprobe.comparison.responses import check_probe_count, responses_in
    from stages.compare.shards import observe_on_workers

    bank = fixed.from_bytes((job.inputs["probes"].folder / BANK_FILE).read())
    check_probe_count(sum(map(len, bank.values())))
    traced, zoo, log = job.inputs["trace"], PadSummary.of(job.inputs["pad"]).zoo, ReadingLog()
    cached = set(arrow.read(traced.locations(), traces.SCHEMA, ["model_id"])[0].to_pylist())
    config = job.labels.folder.zoo.architecture if job.labels else zoo.config
    assert job.provenance
    prober = ResponseProber(
        config,
        bank if job.provenance.has_own_probes else None,
        bank=bank,
        first=("the others", zoo.architecture),
    )
    if job.labels:  # those that diverged, or have other outputs or bases, are not cached
        sources = list(job.labels.folder.sources)
        uncached = [source for source in sources if source.name not in cached]
        stored = [source for source in sources if source.name in cached]
    else:
        sources, uncached = [], []
        stored = [Source(str(file), ZooRows(file)) for file in job.inputs["zoo"].locations("zoo-")]
    weighed = {
        each.name: each for each in observe_on_workers(job, context, replace(prober, probes=0), stored, log)
    }
    others = list(observe(prober, uncached, log))
    names = cached | {observation.name for observation in others}
    parents = _matching(sorted(names), job.config.parents or ())
    networks = names - parents

    def observations(wanted: set[str]) -> Iterator[Observation]:
        yield from (observation for observation in others if observation.name in wanted)
        for batch, rows in cached_batches(traced) if wanted else ():
            for responses in responses_in(batch, rows["model_id"].to_pylist(), is_cached=True):
                if responses.name in wanted:
                    unweighed = Observation(responses.name, NO_WEIGHTS)
                    yield weighed.get(responses.name, unweighed)._replace(responses=responses)

    def progress(activity: str, done: int, total: int | None) -> None:
        context.progress(job, done / (total or 1), activity)

    try:
        comparison, warnings = compare_observations(
            observations(networks), observations(parents), sources, log, progress, prober, by_name=True
        )
    except MixedBases:  # the cache holds differences from one base, and so is of no use
        of_networks = [source for source in sources if source.name in networks]
        of_parents = [source for source in sources if source.name in parents]
        comparison, warnings = compare_networks(of_networks, of_parents, prober, ReadingLog(), progress)
    warnings += [f"This is not compared: {message}" for message in log.refusals]
    warnings += [warning for warning in log.warnings() if ONLY_WEIGHTS in warning.lower()]
    for warning in warnings:
        context.warn_once(warning)
    record = record_of(job, {"zoo": job.inputs["zoo"]}, names)
    record.warnings += warnings
    for name, content in report.files(comparison, record).items():
        job.output.write(name, content)
    return CompareSummary(lines=summary.lines(comparison), note=f"{len(networks):,} networks")


def _matching(names: Sequence[str], patterns: Sequence[str]) -> set[str]:
    matched = set()
    for pattern in patterns:
        if not (matches := {name for name in names if name == pattern or fnmatchcase(name, pattern)}):
            raise InputError(f"compare.parents: '{pattern}' matches no network. One is called '{names[0]}'.")
        matched |= matches
    return matched


STAGE = Stage("compare", 4, run, lambda config: "trace", makes_page=True)
