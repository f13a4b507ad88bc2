"""Choose each method's settings on the validation split: Ray Tune's searches, with trials on Ray Train."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stages.executors.train_pool import TrainWorkerPool
from stages.support.stage import Context, Failure, Job, Outcome, Stage, Success
from stages.sweep.config import Search
from stages.sweep.trials import Trials

LINGER_SECONDS = 20  # for which an idle lane awaits a trial that ASHA may yet let go on


def run(jobs: Sequence[Job[Search]], context: Context) -> Iterator[tuple[Job[Search], Outcome]]:
    early = any(job.config.config.search == "asha" for job in jobs)
    lanes = TrainWorkerPool(context.resources.request("train"), context.scratch, LINGER_SECONDS * early)
    context.progress(jobs[0], 0, "starting workers")
    open_sweeps = [Trials(job, context, lanes) for job in jobs]

    def commit_finished() -> Iterator[tuple[Job[Search], Outcome]]:
        for trials in [each for each in open_sweeps if each.finished]:
            open_sweeps.remove(trials)
            try:
                summary = trials.commit()
                outcome: Outcome = Success(summary, summary["trial_seconds"])
            except Exception as error:
                outcome = Failure.of(error)
            yield trials.job, outcome

    yield from commit_finished()
    for (trials, number, pause), result in lanes.results(lambda key: key[0].watch(key[1])):
        trials.receive(number, pause, result)
        yield from commit_finished()
    for trials in open_sweeps:
        yield trials.job, trials.interruption()


# Its work folder outlives the commit, so a damaged artifact is remade without running any trial again.
STAGE = Stage("sweep", 1, run, needs=lambda config: "train", keeps_work=True)
