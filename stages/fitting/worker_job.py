"""A job that is a single task for the pool of workers: a fit, or the scoring of a predictor."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from stages.fitting.fits import Fit
from stages.jobs.files import Output
from stages.jobs.stage import Context, Job, PooledJob, Success
from stages.jobs.summaries import FitSummary, WorkerSummary
from stages.workers import devices
from stages.workers.worker import Worker

# Runs in each worker of a group, and writes what the stage keeps.
JobFunction = Callable[[Output, Worker], WorkerSummary]


class WorkerJob(PooledJob):
    def __init__(
        self, job: Job[Any], context: Context, function: JobFunction, fit: Fit | None = None
    ) -> None:
        """Submit `function`. If it trains a `fit`, that fit's progress is shown and tracked."""
        self.job, self.context, self.fit = job, context, fit
        progress = fit.progress.fraction if fit else None
        # It goes before any sweep's trials, so that a method's results come as soon as they can.
        self.future = context.executor.submit(
            job.name, partial(_timed, function, job.output), progress, urgent=True
        )

    def watch(self) -> None:
        if not self.fit or not self.future.running():
            return
        done, curve = self.fit.progress.read()
        if not curve:
            return
        note = f"epoch {curve[-1]['epoch']:.3g}"
        if (score := curve[-1].get(f"val_{self.fit.zoo.task.metric}")) is not None:
            note += f", validation {score:.3f}"
        self.context.progress(self.job, done, note)
        self.context.track(self.job, curve)

    def poll(self) -> Success | None:
        if not self.future.done():
            return None
        output, summary, seconds = self.future.result()
        self.job.output.files |= output.files
        if warning := devices.unused_gpu_warning(self.context.executor.request("train"), summary.device):
            self.context.log(f"{self.job.name}: {warning}")
        for warning in summary.warnings:
            self.context.warn_once(warning)
        if isinstance(summary, FitSummary):  # one that was resumed took longer than this attempt did
            seconds = max(seconds, summary.train_seconds)
        return Success(summary, seconds)


def on_rank_zero(output: Output) -> Output:
    """`output` for the first worker of a group. What the others write would be the same, and is dropped."""
    from hiddenprobe.training import distributed

    return _DroppedOutput(output.folder) if distributed.rank() else output


class _DroppedOutput(Output):
    def write_chunks(self, *arguments: Any, **options: Any) -> None:
        pass


def _timed(function: JobFunction, output: Output, worker: Worker) -> tuple[Output, WorkerSummary, float]:
    start = time.perf_counter()
    summary = function(on_rank_zero(output), worker)
    summary = summary.model_copy(update={"device": worker.device.type, "gpu_ids": worker.gpu_ids})
    return output, summary, time.perf_counter() - start
