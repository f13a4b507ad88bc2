"""A zoo as a fit sees it. A folder's networks are joined by `model_id` with its one small table of labels."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.networks.capture import Capture
from hiddenprobe.zoo import padded
from hiddenprobe.zoo.checks import check_labels, names_left_out
from hiddenprobe.zoo.folder.index import FolderIndex, checked_folder
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.labels import ZooLabels, describe_zoo, labelled_networks, labels_table
from hiddenprobe.zoo.rejects import Reject, reject_table
from hiddenprobe.zoo.table import HOLDOUT, LABELS, SPLITS, SplitSizes, read_split_labels
from stages.jobs.files import Artifact
from stages.jobs.stage import FolderLabels, Job
from stages.jobs.summaries import PadSummary, inventory_of
from stages.workers.worker import SplitFiles


@dataclass(frozen=True)
class LabelledZoo:
    info: ZooInfo
    pad: Artifact
    labels_file: Location | None = None  # a folder's. Any other zoo's labels are in its own tables.
    source: Path | None = None
    has_drawn_splits: bool = False

    @classmethod
    def of(cls, job: Job[Any]) -> LabelledZoo:
        pad = job.inputs["pad"]
        return _join(job.labels, job.inputs["zoo"], pad) if job.labels else cls(PadSummary.of(pad).zoo, pad)

    def rows(self, split: str) -> pa.Table:
        """Return that split's `model_id`, `group`, `split` and `label`, in order of the first."""
        if self.labels_file:
            return read_split_labels(self.labels_file, split).sort_by("model_id")
        return arrow.read(self.pad.locations(f"{split}-"), padded.SCHEMA, LABELS.names).sort_by("model_id")

    def split_sizes(self) -> dict[str, int]:
        if self.labels_file:
            return {split: len(self.rows(split)) for split in (*SPLITS, HOLDOUT)}
        return PadSummary.of(self.pad).splits

    def sizes_for_fits(self) -> SplitSizes:
        files = (
            (self.labels_file,)
            if self.labels_file
            else self.pad.locations("train-") + self.pad.locations("val-")
        )
        return _sizes(files, bool(self.labels_file), self.has_drawn_splits)

    def split(self, split: str, tables: Artifact, capture: Capture | None = None) -> SplitFiles:
        """Return where that split lies among `tables`: padded networks, or else traces under `capture`."""
        if not self.labels_file:
            return SplitFiles(tables.locations(f"{split}-"), capture)
        files = tables.locations() if len(self.rows(split)) else ()
        return SplitFiles(files, capture, self.labels_file, split, self.source)


def store_labels(labels: FolderLabels, ingest: Artifact, pad: Artifact) -> Location:
    """Write the table of labels beside `pad`'s attempts, unless it is there. It is named for its content."""
    inventory = inventory_of(ingest)
    rows = (
        checked_folder(labels.folder, inventory).labels
        if labels.folder.labels
        else ZooLabels.blank(inventory.networks)
    )
    table = labels_table(inventory, rows, labels.holdout)
    return _store_beside(pad, "labels", table)


def store_left_out(folder: FolderIndex, ingest: Artifact, pad: Artifact) -> Location:
    """Write likewise the files and rows that no fit reads, of which a warning names only the first few."""
    by_reason = [
        *folder.log.names_by_clause.items(),
        *names_left_out(inventory_of(ingest), folder.labels).items(),
    ]
    rejects = [Reject(name, "", reason, "") for reason, names in by_reason for name in names]
    return _store_beside(pad, "left_out", reject_table(rejects))


def _store_beside(pad: Artifact, name: str, table: pa.Table) -> Location:
    content = arrow.to_parquet(table)
    file = pad.folder.parent / f"{name}-{hashlib.sha256(content).hexdigest()[:16]}.parquet"
    if file.size() != len(content):
        file.write(content)
    return file


def zoo_warnings(job: Job[Any]) -> Sequence[str]:
    """Return all that the user was told of a folder, for the report to repeat."""
    return _warnings(job.labels, job.inputs["zoo"]) if job.labels else ()


@lru_cache(maxsize=16)
def _warnings(labels: FolderLabels, ingest: Artifact) -> Sequence[str]:
    checked = checked_folder(labels.folder, inventory_of(ingest))
    return labels.folder.log.warnings() + checked.warnings + check_labels(checked.labels)


@lru_cache(maxsize=16)
def _sizes(files: tuple[Location, ...], are_labels: bool, is_drawn: bool) -> SplitSizes:
    return SplitSizes.of(arrow.read(files, LABELS if are_labels else padded.SCHEMA, LABELS.names), is_drawn)


@lru_cache(maxsize=16)
def _join(labels: FolderLabels, ingest: Artifact, pad: Artifact) -> LabelledZoo:
    folder = labels.folder
    assert folder.labels
    networks = labelled_networks(inventory_of(ingest), folder.labels)
    info = describe_zoo(networks, folder.labels.task, PadSummary.of(pad).zoo.forward)
    return LabelledZoo(
        info, pad, store_labels(labels, ingest, pad), folder.zoo.local_source, not folder.labels.has_splits
    )
