"""Train a zoo of small networks on real data."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from string import ascii_letters

import pyarrow as pa

from hiddenprobe.core.errors import warning_about
from hiddenprobe.zoo.builders.data import load_data
from hiddenprobe.zoo.builders.settings import BuildSettings
from hiddenprobe.zoo.table import ZooRecord, zoo_table
from stages.jobs.files import Output
from stages.jobs.shards import Facts, WithDevice, run_shards, write_parts
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import ZooSummary
from stages.workers.devices import use_cpus
from stages.workers.resources import BUILD_ON_CPUS
from stages.workers.worker import Worker

GPU_RUNS = 2048  # in one shard, which a GPU trains as one batch if it has the memory


def run(job: Job[BuildSettings], context: Context) -> ZooSummary:
    settings = job.config
    on_gpu = context.executor.request(_section(settings)).gpus > 0
    size = GPU_RUNS if on_gpu else settings.runs_per_batch * context.resources.build.shard_size
    ranges = [range(start, min(start + size, settings.runs)) for start in range(0, settings.runs, size)]
    shards = {f"{runs.start:08d}-{runs.stop:08d}": runs for runs in ranges}
    function = WithDevice(partial(_build, settings, job.work.name))
    receipts = run_shards(job, context, function, shards, _section(settings))
    facts = [receipt.facts for receipt in receipts.values()]
    note = f"{job.output.rows('zoo-'):,} networks from {settings.runs:,} runs"
    if diverged := [run for shard in facts for run in shard.get("diverged", ())]:
        note += ". " + warning_about("runs left out, since they diverged", diverged)
    return ZooSummary(classes=facts[0]["classes"], note=note)


def _section(settings: BuildSettings) -> str:
    return "build" if settings.uses_gpu else BUILD_ON_CPUS


def _build(
    settings: BuildSettings, stamp: str, worker: Worker, name: str, runs: range, output: Output
) -> Facts:
    from hiddenprobe.core.devices import exact_float32
    from hiddenprobe.kernels.batch_sizes import BatchSizer

    device = worker.device
    use_cpus(1)  # the weights then do not depend on the number of CPUs
    data = load_data(settings.data, settings.image_size, settings.min_image_size, stamp)
    recipe = import_module(settings.recipe)
    diverged = set(runs)

    sizer = BatchSizer(device, settings.runs_per_batch if device.type == "cpu" else len(runs))

    @exact_float32()
    def train(batch: range) -> list[ZooRecord]:
        return list(recipe.train(settings, data, batch, device))

    def tables() -> Iterator[pa.Table]:
        for records in sizer.run(train, runs):
            diverged.difference_update(int(record.group.lstrip(ascii_letters)) for record in records)
            yield zoo_table(records, recipe.EXTRAS)

    write_parts(output, f"zoo-{name}", tables())
    return {"classes": data.classes if settings.labelled_by_class else None, "diverged": sorted(diverged)}


STAGE = Stage("build", 2, run, needs=_section)
