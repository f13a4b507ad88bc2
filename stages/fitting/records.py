"""The record that a stage's page ends with, and the files that its zoo left out."""

from collections.abc import Collection, Mapping
from typing import Any

from hiddenprobe.core import arrow
from hiddenprobe.reports.audit import Audit
from hiddenprobe.zoo.checks import names_left_out
from hiddenprobe.zoo.rejects import REJECTS
from stages.jobs.files import Artifact
from stages.jobs.stage import Job
from stages.jobs.summaries import inventory_of


def record_of(job: Job[Any], zoos: Mapping[str, Artifact], used: Collection[str] | None = None) -> Audit:
    """Return the job's record.

    Args:
        job: One whose stage makes a page.
        zoos: The artifacts of `ingest` or `build`. A folder's is under its own name, or is the only one.
        used: The networks that the job read, if those are not just the labelled ones.
    """
    assert job.provenance
    folders, reasons = job.provenance.folders, dict[str, str]()
    for name, zoo in zoos.items():
        if folder := folders.get(name) or (job.labels and job.labels.folder):
            unused = names_left_out(inventory_of(zoo), folder.labels if used is None else None)
            by_reason = [*folder.log.names_by_clause.items(), *unused.items()]
            reasons |= {name: reason for reason, names in by_reason for name in names}
        if "rejects.parquet" in zoo.files:
            rejects = arrow.read([zoo.folder / "rejects.parquet"], REJECTS, REJECTS.names).to_pylist()
            reasons |= {row["model_id"]: f"{row['reason']}: {row['detail']}" for row in rejects}
    left_out = [(name, reason) for name, reason in reasons.items() if name not in (used or ())]
    return Audit(job.provenance.settings, job.provenance.digests, left_out)
