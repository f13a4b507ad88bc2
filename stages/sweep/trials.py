"""One method's sweep. Each stretch of a trial leaves a result in the work folder, and is never run twice."""

import json
import logging
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.storage import Location
from hiddenprobe.tasks.task import UNDEFINED
from stages.fitting.fits import STATE_FILE, Fit, save_predictor
from stages.fitting.labelled_zoo import LabelledZoo
from stages.fitting.worker_job import on_rank_zero
from stages.jobs.files import Output
from stages.jobs.stage import Context, Job, PooledJob, Success, Trial
from stages.jobs.summaries import SweepSummary
from stages.sweep.config import Search
from stages.sweep.results import TrialResult, best_trial, describe_outcome, result_name, write_tables
from stages.sweep.search import Rungs, choices
from stages.workers.failures import Failure, RemoteFailure
from stages.workers.worker import Worker

logger = logging.getLogger(__name__)


class Sweep(PooledJob):
    def __init__(self, job: Job[Search], context: Context) -> None:
        self.job, self.context, config = job, context, job.config.config
        zoo = LabelledZoo.of(job)
        if not zoo.split_sizes()["val"]:
            raise InputError("a sweep chooses on the validation split, and this zoo's is empty.")
        self.metric = zoo.info.task.metric
        drawn = choices(config)
        self.choices = job.config.distinct(drawn, zoo.sizes_for_fits())
        if repeats := len(drawn) - len(self.choices):
            context.log(
                f"{job.name}: skipping {repeats} of {len(drawn)} trials, which would repeat a predictor"
            )
        self.rungs = Rungs(config, len(self.choices))
        # These are by the trial's number.
        self.fits: dict[int, Fit] = {}
        self.submitted: dict[int, tuple[Future[TrialResult], int | None]] = {}  # with the epoch of its pause
        self.paused: dict[int, TrialResult] = {}
        self.ended: dict[int, TrialResult] = {}
        self.interrupted: dict[int, Failure] = {}  # by an external failure, so they may be run again
        for number, choice in enumerate(self.choices):
            try:
                method = job.config.trial(choice)
            except InputError as error:  # settings that are valid one by one, and not together
                self._record(number, TrialResult("failed", error=str(error)))
                continue
            # A trial is given no network of the test split, and so cannot read it.
            fit = Fit.of(job, method, config.seed, ("train", "val"), self._folder(number))
            self.fits[number] = replace(fit, name=f"{job.name} trial {number}")
            self._start(number, 0)
        self._judge_paused()
        if self.ended:
            context.log(f"{job.name}: {len(self.ended)} of {len(self.choices)} trials have already ended")

    def watch(self) -> None:
        for number, (future, _) in self.submitted.items():
            if future.running():
                _, curve = self.fits[number].progress.read()
                self.context.track(self.job, curve, self._trial(number))

    def poll(self) -> Success | None:
        for number in [number for number, (future, _) in self.submitted.items() if future.done()]:
            self._receive(number, *self.submitted.pop(number))
        if self.submitted:
            return None
        if self.interrupted:
            raise RemoteFailure(self._interruption())
        summary = self._commit()
        return Success(summary, summary.trial_seconds)

    def _folder(self, number: int) -> Location:
        return self.job.work / f"trial-{number:05d}"

    def _trial(self, number: int) -> Trial:
        settings = self.fits[number].method.dump() if number in self.fits else self.choices[number]
        if result := self.ended.get(number):
            return Trial(number, settings, result.state, result.score, result.error)
        return Trial(number, settings, "running", None, None)

    def _start(self, number: int, epoch: int) -> None:
        """Run the trial from `epoch` to its next pause, unless an earlier run has."""
        fit, pause = self.fits[number], self.rungs.after(epoch)
        if result := TrialResult.read(fit.work, pause):
            self._record(number, result)
        else:
            future = self.context.executor.submit(
                self.job.name, partial(_run_trial, fit, pause), fit.progress.fraction
            )
            self.submitted[number] = future, pause

    def _receive(self, number: int, future: Future[TrialResult], pause: int | None) -> None:
        try:
            result = future.result()
        except RemoteFailure as error:
            if error.failure.is_external:
                self.interrupted[number] = error.failure
                return
            self.context.log(f"{self.job.name}: trial {number} failed, and the rest go on: {error}")
            logger.error("%s: trial %d failed:\n%s", self.job.name, number, error.failure.details)
            _, curve = self.fits[number].progress.read()
            result = TrialResult("failed", curve=curve, error=error.failure.message)
            (self._folder(number) / result_name(pause)).write(result.to_json())
        for warning in result.warnings:
            self.context.warn_once(warning)
        self._record(number, result)
        self._judge_paused()

    def _record(self, number: int, result: TrialResult) -> None:
        if result.state == "paused":
            assert result.epochs
            self.paused[number] = result
            self.rungs.pause(number, int(result.epochs), result.merit[0])
            return
        self.ended[number] = result
        self.rungs.end(number)
        (self._folder(number) / STATE_FILE).delete()
        self.context.track(self.job, result.curve, self._trial(number))
        ended, trials = len(self.ended), len(self.choices)
        self.context.progress(self.job, ended / trials, f"{ended}/{trials} trials")

    def _judge_paused(self) -> None:
        while verdicts := self.rungs.verdicts():
            for number, epoch, goes_on in verdicts:
                result = self.paused.pop(number)
                if goes_on:
                    self._start(number, epoch)
                else:
                    self._record(number, replace(result, state="stopped"))

    def _interruption(self) -> Failure:
        """Why it cannot choose, once all the trials that could run have."""
        number, failure = min(self.interrupted.items())
        others = f" and {len(self.interrupted) - 1} more" if len(self.interrupted) > 1 else ""
        message = (
            f"trial {number} {json.dumps(self.choices[number])}{others} could not finish: {failure.message}\n"
            "That may be no fault of those settings, so none were chosen. Run again to finish what is left."
        )
        return replace(failure, message=message)

    def _commit(self) -> SweepSummary:
        best, output = best_trial(self.ended), self.job.output
        write_tables(output, [self._trial(number) for number in sorted(self.ended)], self.choices, self.ended)
        for file in (self._folder(best) / "predictor").children():
            output.write(f"predictor/{file.name}", file.read())
        for number, result in self.ended.items():
            if number != best and result.state == "finished":
                (self._folder(number) / "predictor").delete()
        return SweepSummary(
            method=self.job.config.method.title,
            chosen=self.choices[best],
            chosen_trial=best,
            metric=self.metric,
            score=self.ended[best].score,
            trial_seconds=sum(self.ended[number].seconds or 0 for number in sorted(self.ended)),
            note=describe_outcome(self.ended, best, self.choices[best]),
        )


def _run_trial(fit: Fit, pause: int | None, worker: Worker) -> TrialResult:
    """Train until `pause` epochs are done, or to the end."""
    predictor, history, evaluations = fit.run(worker, (), pause)
    output, has_ended = on_rank_zero(Output(fit.work)), history.paused_selection_score is None
    selection_score = history.paused_selection_score or ()
    if has_ended:
        selection_score = predictor.task.selection_score(evaluations["val"].scores)
        save_predictor(predictor, output)
    result = TrialResult(
        state="finished" if has_ended else "paused",
        merit=selection_score,
        score=None if selection_score[0] == UNDEFINED else selection_score[0],
        epochs=history.curve[-1]["epoch"] if has_ended else pause,
        seconds=history.seconds,
        curve=history.curve,
        warnings=history.warnings,
    )
    output.write(result_name(pause), result.to_json())
    return result
