"""Pad a zoo's networks to a few layer shapes, and write each split to its own files."""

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
from hiddenprobe.networks.registry import as_run, parse_architecture, parse_config
from hiddenprobe.tasks.registry import stored_task
from hiddenprobe.zoo import padded, table
from hiddenprobe.zoo.holdout import Holdout
from hiddenprobe.zoo.info import ZooInfo
from stages.support.files import Output, Summary
from stages.support.shards import run_shards, write_parts
from stages.support.stage import Context, Job, Stage, in_turn


class PadConfig(Settings):
    # Padded over true multiply-adds. 1 pads nothing; more gives fewer shapes, and so fewer calls on a GPU.
    max_waste: float = Field(2.0, ge=1)


@dataclass(frozen=True)
class Order:
    pad: PadConfig
    forward: str
    holdout: Holdout | None = None

    def architecture(self, text: str) -> Architecture:
        return as_run(parse_architecture(text), self.forward)


def run(job: Job[Order], context: Context) -> Summary:
    source = job.inputs["zoo"]
    files = source.starting("zoo-")
    held = _held_out(files, job.config.holdout)
    texts, splits = _survey(files, held)
    if held and not splits["train"]:
        raise InputError("holdout: it leaves no network to train on.")
    architectures: Counter[Architecture] = Counter()
    for text, count in texts.items():
        architectures[job.config.architecture(text)] += count
    configs = [parse_config(fields) for fields in source.summary.get("blueprints", ())]
    zoo = ZooInfo.of(
        architectures,
        stored_task(source.summary["classes"], source.summary.get("task_name")),
        configs,
        job.config.forward,
    )
    padding = choose_padding(architectures, job.config.pad.max_waste)
    shards = {f"{index:06d}": file for index, file in enumerate(files)}
    run_shards(
        job,
        context,
        partial(_pad, job.config, held, padding, zoo.max_depth),
        shards,
        context.resources.request("pad"),
    )

    shapes = sum(map(len, padding.classes.values()))
    note = ", ".join(f"{splits[split]:,} {split}" for split in table.SPLITS) + (
        f", {splits[table.HOLDOUT]:,} held out" if held else ""
    )
    if padding.waste > 1:
        note += f"; {shapes} layer shapes at {padding.waste:.2f} times the true multiply-adds"
    return {
        "zoo": zoo.stored(),
        "splits": {split: splits[split] for split in table.SPLITS},
        "widths": sorted(_count_widths(architectures).items()),
        "layer_shapes": shapes,
        "waste": padding.waste,
        "note": note,
    }


def _count_widths(architectures: Counter[Architecture]) -> Counter[tuple[int, ...]]:
    counts: Counter[tuple[int, ...]] = Counter()
    for architecture, count in architectures.items():
        counts[architecture.widths] += count
    return counts


def _held_out(files: Sequence[Location], holdout: Holdout | None) -> set[str]:
    if not holdout or not files:
        return set()
    columns = list({"group", holdout.source_column(arrow.column_names(files[0]))})
    groups = {group for file in files for group in holdout.groups(arrow.read([file], table.SCHEMA, columns))}
    if not groups:
        raise InputError(f"holdout: no network has {holdout.column} among {list(holdout.values)}.")
    return groups


def _splits(groups: Sequence[str], splits: Sequence[str], held: set[str]) -> list[str]:
    return [table.HOLDOUT if group in held else split for group, split in zip(groups, splits, strict=True)]


def _survey(files: Sequence[Location], held: set[str]) -> tuple[Counter[str], Counter[str]]:
    """Count architectures and splits, and check what every later stage relies on."""
    texts: Counter[str] = Counter()
    splits: Counter[str] = Counter()
    ids: set[str] = set()
    split_of: dict[str, str] = {}
    for file in files:
        rows = arrow.read([file], table.SCHEMA, ["model_id", "group", "split", "architecture"]).to_pydict()
        texts.update(rows["architecture"])
        splits.update(_splits(rows["group"], rows["split"], held))
        for model_id, group, split in zip(rows["model_id"], rows["group"], rows["split"], strict=True):
            if model_id in ids:
                raise InputError(f"the zoo holds '{model_id}' twice.")
            if split_of.setdefault(group, split) != split:
                raise InputError(f"the group '{group}' lies in both {split_of[group]} and {split}.")
            ids.add(model_id)
    if not ids:
        raise InputError("the zoo holds no networks.")
    return texts, splits


def _pad(
    order: Order, held: set[str], padding: Padding, max_depth: int, name: str, file: Location, output: Output
) -> None:
    import pyarrow.compute as pc

    zoo = arrow.read([file], table.SCHEMA, table.SCHEMA.names)
    texts = zoo["architecture"].to_pylist()
    run_as = {text: order.architecture(text).model_dump_json() for text in set(texts)}
    splits = _splits(zoo["group"].to_pylist(), zoo["split"].to_pylist(), held)
    zoo = zoo.drop_columns(["architecture", "split"]).append_column("split", [splits])
    zoo = zoo.append_column("architecture", [[run_as[text] for text in texts]])
    for split in sorted(set(splits)):
        rows: pa.Table = zoo.filter(pc.field("split") == split)
        pieces = (rows.slice(start, 256) for start in range(0, rows.num_rows, 256))
        write_parts(
            output, f"{split}-{name}", (padded.pad_table(piece, padding, max_depth) for piece in pieces)
        )


STAGE = Stage("pad", 1, in_turn(run), needs=lambda config: "pad")
