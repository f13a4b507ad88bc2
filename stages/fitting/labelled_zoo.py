"""A zoo as a fit sees it: networks from the stored tables, joined by `model_id` with the current labels."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.storage import Location
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.registry import parse_architecture
from hiddenprobe.zoo import padded, traces
from hiddenprobe.zoo.folder.labels import FolderLabels
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.table import HOLDOUT, LABELS, SPLITS, label_columns
from stages.jobs.files import Artifact
from stages.jobs.stage import Context, Job
from stages.jobs.summaries import PadSummary
from stages.workers.worker import SplitFiles


@dataclass(frozen=True)
class LabelledZoo:
    info: ZooInfo
    split_sizes: Mapping[str, int]
    # For a folder zoo: each split's ids, and its table of labels. Any other zoo's own tables are right.
    joined: Mapping[str, tuple[frozenset[str], Location]] | None = None

    @classmethod
    def of(cls, job: Job[Any], context: Context) -> LabelledZoo:
        return _join(job.inputs["pad"], job.labels, context.scratch)

    def rows(self, name: str, pad: Artifact) -> pa.Table:
        """Return that split's `model_id`, `group`, `split` and `label`, in order of the first."""
        if self.joined is None:
            return arrow.read(pad.locations(f"{name}-"), padded.SCHEMA, LABELS.names).sort_by("model_id")
        return arrow.read([self.joined[name][1]], LABELS, LABELS.names).sort_by("model_id")

    def split(self, name: str, tables: Artifact, capture: Capture | None = None) -> SplitFiles:
        """Where that split lies among `tables`, which are padded networks or else traces under `capture`."""
        if self.joined is None:
            return SplitFiles(tables.locations(f"{name}-"), capture)
        ids, labels = self.joined[name]
        files = tuple(
            file for file, stored in _ids_by_file(tables, capture).items() if not ids.isdisjoint(stored)
        )
        return SplitFiles(files, capture, labels)


@lru_cache(maxsize=16)
def _join(pad: Artifact, labels: FolderLabels | None, scratch: Location) -> LabelledZoo:
    summary = PadSummary.of(pad)
    if labels is None:
        return LabelledZoo(summary.zoo, summary.splits)
    import pyarrow.compute as pc

    rows = labels.join(arrow.read(pad.locations(), padded.SCHEMA, ["model_id", "architecture"]))
    architectures = {parse_architecture(text) for text in rows["architecture"].unique().to_pylist()}
    info = ZooInfo.of(architectures, labels.folder.task, labels.folder.configs(), summary.zoo.forward)
    if summary.files_state_settings:
        info = info.model_copy(update={"shared": summary.zoo.shared, "varying": summary.zoo.varying})
    folder, joined = scratch / f"labels-{uuid.uuid4().hex[:8]}", {}
    for split in (*SPLITS, HOLDOUT):
        table, file = label_columns(rows.filter(pc.field("split") == split)), folder / f"{split}.parquet"
        file.write(arrow.to_parquet(table))
        joined[split] = frozenset(table["model_id"].to_pylist()), file
    return LabelledZoo(info, {split: len(ids) for split, (ids, _) in joined.items()}, joined)


@lru_cache(maxsize=16)
def _ids_by_file(tables: Artifact, capture: Capture | None) -> dict[Location, list[str]]:
    schema = traces.SCHEMA if capture else padded.SCHEMA
    return {file: arrow.read([file], schema, ["model_id"])[0].to_pylist() for file in tables.locations()}
