"""Ingest a published zoo's archive, of which a small fraction may be unusable."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.storage import Location
from hiddenprobe.zoo.published.reading import Files, Finding, Tally
from hiddenprobe.zoo.published.settings import PublishedZoo
from hiddenprobe.zoo.rejects import Reject, reject_table
from hiddenprobe.zoo.table import SPLITS, ZooRecord, zoo_table
from stages.jobs.files import Output
from stages.jobs.shards import Facts, run_shards, write_parts
from stages.jobs.stage import Context, Job
from stages.jobs.summaries import ZooSummary

Counts = dict[str, Counter[str]]  # by outcome, such as "kept", and then by split or reason


def _reader(zoo: PublishedZoo) -> ModuleType:
    return import_module(f"hiddenprobe.zoo.published.{zoo.reader}")


def run(job: Job[PublishedZoo], context: Context) -> ZooSummary:
    zoo = job.config
    folder = Location.of(zoo.source) if zoo.source else job.inputs["fetch"].folder
    files, shard_size = [folder / source.name for source in zoo.files], context.resources.ingest.shard_size
    context.progress(job, 0, f"listing {files[0].name}")
    survey = _reader(zoo).survey(zoo, files, shard_size)
    shards = {f"{shard_size}-{index:06d}": shard for index, shard in enumerate(survey.shards)}
    receipts = run_shards(job, context, partial(_ingest, zoo, files), shards, "ingest").values()

    counts: Counts = defaultdict(Counter)
    rejects = [Reject(*fields) for receipt in receipts for fields in receipt.facts["rejects"]]
    tallies = [tally for receipt in receipts for tally in receipt.facts["tallies"]]
    for outcome, detail, count in [*survey.tallies, *tallies]:
        counts[outcome] += Counter({detail: count})
    counts["rejected"].update(reject.reason for reject in rejects)
    for outcome in ("kept", "rejected", "skipped", "oddities"):
        if counts[outcome]:
            order = SPLITS if outcome == "kept" else sorted(counts[outcome])
            context.log(
                f"{job.name}: {outcome}: "
                + "; ".join(f"{counts[outcome][detail]:,} {detail}" for detail in order)
            )

    table = reject_table(rejects)
    kept = counts["kept"].total()
    if len(rejects) > zoo.max_rejected * (kept + len(rejects)):
        first = rejects[0]
        (job.work / "rejects.parquet").write(arrow.to_parquet(table))
        raise RunError(
            f"{len(rejects):,} of {kept + len(rejects):,} networks were rejected, above zoo.max_rejected "
            f"({zoo.max_rejected:g}). The first is {first.model_id} ({first.reason}: {first.detail}). "
            f"All are listed in {job.work / 'rejects.parquet'}"
        )
    if not kept:
        raise InputError(f"{files[0]} holds no network of {zoo.name} that its settings keep.")
    by_split = counts["kept"] + Counter(reject.split for reject in rejects)
    warnings = (
        check_counts(zoo, {**by_split, "networks": by_split.total(), **counts["size"]}) if zoo.verify else []
    )
    for warning in warnings:
        context.log(f"{job.name}: warning: {warning}")

    job.output.write("rejects.parquet", table)
    return ZooSummary(
        classes=zoo.classes,
        complete=zoo.verify and not warnings,
        counts={outcome: dict(counter) for outcome, counter in counts.items()},
        note=f"{kept:,} networks, and {len(rejects):,} rejected",
    )


def check_counts(zoo: PublishedZoo, counts: Mapping[str, int]) -> list[str]:
    """Raise InputError if a confirmed count is missed, and return a warning for each unconfirmed one."""
    warnings = []
    for name, lowest, highest, confirmed in zoo.counts:
        if not lowest <= counts.get(name, 0) <= highest:
            expected = f"{lowest:,}" if lowest == highest else f"{lowest:,} to {highest:,}"
            text = f"the count of '{name}' is {counts.get(name, 0):,}, where {zoo.name} has {expected}"
            if confirmed:
                raise InputError(f"{text}. For a subset or a miniature, set zoo.verify=false.")
            warnings.append(f"{text} (an unconfirmed figure).")
    return warnings


def _ingest(zoo: PublishedZoo, files: Files, name: str, shard: Any, output: Output) -> Facts:
    reader = _reader(zoo)
    tallies: Counter[tuple[str, str]] = Counter()
    rejects: list[Reject] = []

    def tables(findings: Iterable[Finding]) -> Iterator[pa.Table]:
        records: list[ZooRecord] = []
        for finding in findings:
            if isinstance(finding, Tally):
                tallies[finding.kind, finding.what] += finding.number
            elif isinstance(finding, Reject):
                rejects.append(finding)
            elif not math.isfinite(finding.label):
                rejects.append(
                    Reject(finding.model_id, finding.split, "bad label", "it is missing or not finite")
                )
            else:
                tallies["kept", finding.split] += 1
                records.append(finding)
            if len(records) == 256:
                yield zoo_table(records, reader.EXTRAS)
                records = []
        yield zoo_table(records, reader.EXTRAS)

    write_parts(output, f"zoo-{name}", tables(reader.read(zoo, files, shard)))
    return {"tallies": [[*key, count] for key, count in tallies.items()], "rejects": rejects}
