"""Compare a zoo's networks by their cached traces: what is alike, what is odd, and what came from what."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from pydantic import Field

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import Settings
from hiddenprobe.networks.config import Patterns
from hiddenprobe.probes import fixed
from hiddenprobe.zoo import traces
from stages.fitting.fits import BANK_FILE
from stages.jobs.files import Artifact
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import CompareSummary, TraceSummary, inventory_of

if TYPE_CHECKING:
    from hiddenprobe.comparison.responses import Responses


class CompareConfig(Settings):
    parents: Patterns | None = Field(
        None, description="The networks of the zoo that the others may have come from, by name or by pattern."
    )


def run(job: Job[CompareConfig], context: Context) -> CompareSummary:
    from hiddenprobe.comparison.comparing import compare_responses
    from hiddenprobe.comparison.responses import check_probe_count
    from stages.compare import report, summary

    bank = fixed.from_bytes((job.inputs["probes"].folder / BANK_FILE).read())
    check_probe_count(sum(map(len, bank.values())))
    context.progress(job, 0, "comparing")
    traced, diverged = job.inputs["trace"], []
    if "zoo" in job.inputs:  # a folder's, whose networks that diverged in training are outliers
        diverged = [entry.name for entry in inventory_of(job.inputs["zoo"]).unusable if entry.has_diverged]
    names = arrow.read(traced.locations(), traces.SCHEMA, ["model_id"])[0].to_pylist() + diverged
    parents = _matching(sorted(names), job.config.parents or ())
    networks = set(names) - parents
    comparison, warnings = compare_responses(
        _responses(traced, diverged, networks), _responses(traced, diverged, parents), by_name=True
    )
    for warning in warnings:
        context.warn_once(warning)
    for name, content in report.files(comparison, bank).items():
        job.output.write(name, content)
    return CompareSummary(lines=summary.lines(comparison, bank), note=f"{len(networks):,} networks")


def _matching(names: Sequence[str], patterns: Sequence[str]) -> set[str]:
    matched = set()
    for pattern in patterns:
        if not (matches := {name for name in names if name == pattern or fnmatchcase(name, pattern)}):
            raise InputError(f"compare.parents: '{pattern}' matches no network. One is called '{names[0]}'.")
        matched |= matches
    return matched


def _responses(traced: Artifact, diverged: Sequence[str], wanted: set[str]) -> Iterator[Responses]:
    import torch

    from hiddenprobe.comparison.responses import BATCH_SIZE, Responses, responses_in
    from hiddenprobe.networks.trace import Trace
    from hiddenprobe.training.loading import load_traces

    yield from (Responses.diverged(name) for name in diverged if name in wanted)
    for file in traced.locations() if wanted else ():
        dataset = load_traces([file], TraceSummary.of(traced).capture, torch.device("cpu"))
        for rows in dataset.batch_rows(BATCH_SIZE):
            batch, names = dataset.take(rows), dataset.rows["model_id"].take(rows).to_pylist()
            assert isinstance(batch, Trace)
            yield from (responses for responses in responses_in(batch, names) if responses.name in wanted)


STAGE = Stage("compare", 2, run)
