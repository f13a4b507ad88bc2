"""Train a zoo of small networks on real data."""

from functools import partial
from importlib import import_module

from hiddenprobe.zoo.builders.settings import BuildSettings
from hiddenprobe.zoo.table import zoo_table
from stages.support.contract import Context, Job, Stage, in_turn
from stages.support.files import Output, Summary
from stages.support.shards import run_shards, write_parts


def run(job: Job[BuildSettings], context: Context) -> Summary:
    settings = job.config
    size = settings.together * context.resources.build.shard_size
    ranges = [range(start, min(start + size, settings.runs)) for start in range(0, settings.runs, size)]
    shards = {f"{runs.start:08d}-{runs.stop:08d}": runs for runs in ranges}
    run_shards(job, context, partial(_build, settings), shards, context.resources.request("build"))
    networks = job.output.rows("zoo-")
    return {"classes": None, "note": f"{networks:,} networks from {settings.runs:,} runs"}


def _build(settings: BuildSettings, name: str, runs: range, output: Output) -> None:
    import torch

    from hiddenprobe.zoo.builders.data import digits

    torch.set_num_threads(1)  # the weights then do not depend on the resources
    recipe = import_module(settings.recipe)
    pieces = (runs[start : start + settings.together] for start in range(0, len(runs), settings.together))
    tables = (zoo_table(list(recipe.train(settings, digits(), piece)), recipe.EXTRAS) for piece in pieces)
    write_parts(output, f"zoo-{name}", tables)


STAGE = Stage("build", 1, in_turn(run), needs=lambda config: "build")
