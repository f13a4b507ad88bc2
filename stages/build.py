"""Train a zoo of small networks on real data."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from string import ascii_letters

import pyarrow as pa

from hiddenprobe.core.errors import remark
from hiddenprobe.zoo.builders.data import load_data
from hiddenprobe.zoo.builders.settings import BuildSettings
from hiddenprobe.zoo.table import zoo_table
from stages.support.devices import use_cpus
from stages.support.files import Output
from stages.support.shards import Facts, run_shards, write_parts
from stages.support.stage import Context, Job, Stage
from stages.support.summaries import ZooSummary


def run(job: Job[BuildSettings], context: Context) -> ZooSummary:
    settings = job.config
    size = settings.runs_per_batch * context.resources.build.shard_size
    ranges = [range(start, min(start + size, settings.runs)) for start in range(0, settings.runs, size)]
    shards = {f"{runs.start:08d}-{runs.stop:08d}": runs for runs in ranges}
    receipts = run_shards(job, context, partial(_build, settings, job.work.name), shards, "build")
    facts = [receipt.facts for receipt in receipts.values()]
    note = f"{job.output.rows('zoo-'):,} networks from {settings.runs:,} runs"
    if diverged := [run for shard in facts for run in shard.get("diverged", ())]:
        note += ". " + remark("runs left out, since they diverged", diverged)
    return ZooSummary(classes=facts[0]["classes"], note=note)


def _build(settings: BuildSettings, stamp: str, name: str, runs: range, output: Output) -> Facts:
    use_cpus(1)  # the weights then do not depend on the resources
    data = load_data(settings.data, settings.image_size, settings.min_image_size, stamp)
    recipe = import_module(settings.recipe)
    diverged = set(runs)

    def tables() -> Iterator[pa.Table]:
        for start in range(0, len(runs), settings.runs_per_batch):
            records = list(recipe.train(settings, data, runs[start : start + settings.runs_per_batch]))
            diverged.difference_update(int(record.group.lstrip(ascii_letters)) for record in records)
            yield zoo_table(records, recipe.EXTRAS)

    write_parts(output, f"zoo-{name}", tables())
    return {"classes": data.classes if settings.labelled_by_class else None, "diverged": sorted(diverged)}


STAGE = Stage("build", 2, run, needs=lambda config: "build")
