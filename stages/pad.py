"""Pad a zoo's networks to a few layer shapes, and write each split that it comes with to its own files."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pydantic import Field

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import Settings
from hiddenprobe.core.storage import Location
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.padding import Padding, choose_padding
from hiddenprobe.networks.registry import as_run, parse_architecture
from hiddenprobe.tasks.registry import stored_task
from hiddenprobe.zoo import padded, table
from hiddenprobe.zoo.checks import check_groups
from hiddenprobe.zoo.holdout import Holdout
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.labels import describe_zoo
from stages.jobs.files import Output
from stages.jobs.shards import run_shards, write_parts
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import PadSummary, ZooSummary, inventory_of

ROWS_AT_ONCE = 256
Shard = tuple[Location, pa.Table]  # a file of the zoo table, and the labels of the rows to keep


class PadConfig(Settings):
    max_waste: float = Field(
        2.0,
        ge=1,
        description="The most multiply-adds after padding, as a multiple of the true ones. "
        "1 pads nothing; more gives fewer layer shapes, and so fewer calls on a GPU.",
    )


@dataclass(frozen=True)
class PadSpec:
    pad: PadConfig
    forward: str
    holdout: Holdout | None = None  # of a zoo whose labels are in its own table
    label_range: tuple[float, float] | None = None
    is_folder: bool = False
    misfits: frozenset[str] = frozenset()  # a folder's networks that are not to be kept


def run(job: Job[PadSpec], context: Context) -> PadSummary:
    config, files = job.config, job.inputs["zoo"].locations("zoo-")
    if config.is_folder:
        networks = inventory_of(job.inputs["zoo"]).networks
        kept = [facts for facts in networks if facts.name not in config.misfits]
        labels = pa.Table.from_pylist(
            [{"model_id": facts.name, "label": math.nan} for facts in kept], table.LABELS
        )
    else:
        labels = _own_labels(files, config.holdout)
    architectures: Counter[Architecture] = Counter()
    shards = {}
    for index, file in enumerate(files):
        rows = table.join_labels(arrow.read([file], table.SCHEMA, table.IDENTITY_COLUMNS), labels)
        for text, count in Counter(rows["architecture"].to_pylist()).items():
            architectures[as_run(parse_architecture(text), config.forward)] += count
        shards[f"{index:06d}"] = file, table.label_columns(rows)
    task = stored_task(ZooSummary.of(job.inputs["zoo"]).classes)
    if config.is_folder:
        zoo = describe_zoo(kept, task, config.forward)
    else:
        zoo = ZooInfo.of(architectures, task, forward=config.forward)
        zoo = zoo.model_copy(update={"label_range": config.label_range})
    padding = choose_padding(architectures, config.pad.max_waste)
    run_shards(job, context, partial(_pad, config.forward, padding, zoo.max_depth), shards, "pad")

    splits, layer_shapes = Counter(labels["split"].to_pylist()), sum(map(len, padding.classes.values()))
    sizes = {} if config.is_folder else {split: splits[split] for split in table.SPLITS}
    note = ", ".join(f"{size:,} {split}" for split, size in sizes.items()) or f"{len(labels):,} networks"
    if config.holdout:
        note += f", {splits[table.HOLDOUT]:,} held out"
    if padding.waste > 1:
        note += f"; {layer_shapes} layer shapes at {padding.waste:.2f} times the true multiply-adds"
    widths: Counter[tuple[int, ...]] = Counter()
    for architecture, count in architectures.items():
        widths[architecture.widths] += count
    return PadSummary(
        zoo=zoo,
        splits=sizes,
        widths=sorted(widths.items()),
        layer_shapes=layer_shapes,
        waste=padding.waste,
        note=note,
    )


def _own_labels(files: Sequence[Location], holdout: Holdout | None) -> pa.Table:
    """Return every network's group, split and label, checked and with the holdout applied."""
    columns = table.LABELS.names
    if holdout and files:
        columns = list({*columns, holdout.source_column(arrow.column_names(files[0]))})
    rows = arrow.read(files, table.SCHEMA, columns)
    if not len(rows):
        raise InputError("the zoo holds no networks.")
    ((model_id, count),) = Counter(rows["model_id"].to_pylist()).most_common(1)
    if count > 1:
        raise InputError(f"the zoo holds '{model_id}' twice.")
    check_groups(zip(rows["group"].to_pylist(), rows["split"].to_pylist(), strict=True), "the zoo")
    return table.label_columns(holdout.apply(rows) if holdout else rows)


def _pad(forward: str, padding: Padding, max_depth: int, name: str, shard: Shard, output: Output) -> None:
    import pyarrow.compute as pc

    file, labels = shard
    zoo = table.join_labels(arrow.read([file], table.SCHEMA, table.SCHEMA.names), labels)
    texts = zoo["architecture"].to_pylist()
    run_as = {text: as_run(parse_architecture(text), forward).model_dump_json() for text in set(texts)}
    zoo = zoo.drop_columns("architecture").append_column("architecture", [[run_as[text] for text in texts]])
    splits = zoo["split"].fill_null("all")
    for split in sorted(splits.unique().to_pylist()):
        rows = zoo.filter(pc.equal(splits, split))
        slices = (rows.slice(start, ROWS_AT_ONCE) for start in range(0, rows.num_rows, ROWS_AT_ONCE))
        write_parts(
            output, f"{split}-{name}", (padded.pad_table(part, padding, max_depth) for part in slices)
        )


STAGE = Stage("pad", 1, run, needs=lambda config: "pad")
