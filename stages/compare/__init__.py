"""Compare a zoo's networks by their cached traces: what is alike, what is odd, and what came from what."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from pydantic import Field

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import Settings
from hiddenprobe.networks.config import Patterns
from hiddenprobe.probes import fixed
from stages.fitting.fits import BANK_FILE
from stages.jobs.files import Artifact
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import CompareSummary, TraceSummary

if TYPE_CHECKING:
    from hiddenprobe.comparison.responses import Responses


class CompareConfig(Settings):
    parents: Patterns | None = Field(
        None, description="The networks of the zoo that the others may have come from, by name or by pattern."
    )


def run(job: Job[CompareConfig], context: Context) -> CompareSummary:
    from hiddenprobe.comparison.responses import check_probe_count
    from hiddenprobe.comparison.result import Comparison, collect
    from stages.compare import report, summary

    bank = fixed.from_bytes((job.inputs["probes"].folder / BANK_FILE).read())
    check_probe_count(sum(map(len, bank.values())))
    context.progress(job, 0, "comparing")
    everyone = sorted(collect(_responses(job.inputs["trace"]), ())[0], key=lambda network: network.name)
    parent_names = _matching([network.name for network in everyone], job.config.parents or ())
    networks = [network for network in everyone if network.name not in parent_names]
    if not networks or len(everyone) < 2:
        raise InputError("compare needs at least two networks, of which one is no parent.")
    comparison = Comparison(networks, [network for network in everyone if network.name in parent_names])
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


def _responses(traces: Artifact) -> Iterator[Responses]:
    import torch

    from hiddenprobe.comparison.responses import BATCH_SIZE, responses_in
    from hiddenprobe.networks.trace import Trace
    from hiddenprobe.training.loading import load_traces

    for file in traces.locations():
        dataset = load_traces([file], TraceSummary.of(traces).capture, torch.device("cpu"))
        for rows in dataset.batch_rows(BATCH_SIZE):
            batch = dataset.take(rows)
            assert isinstance(batch, Trace)
            yield from responses_in(batch, dataset.rows["model_id"].take(rows).to_pylist())


STAGE = Stage("compare", 1, run)
