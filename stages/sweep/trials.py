"""One method's trials. Each stretch of a trial leaves a result in the work folder, and is never run twice."""

from __future__ import annotations

import json
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hiddenprobe.core import arrow
from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.core.storage import Location
from hiddenprobe.tasks.task import UNDEFINED
from hiddenprobe.zoo.info import ZooInfo
from stages.executors.train_pool import TrainWorkerPool
from stages.support.files import Output, Summary
from stages.support.fits import STATE_FILE, Fit, leaders
from stages.support.stage import Context, Failure, Job, Trial
from stages.sweep.config import Search
from stages.sweep.search import Rungs, choices

if TYPE_CHECKING:
    import torch

TRIALS = arrow.versioned(
    "trials",
    1,
    [("trial", pa.int32()), *((name, pa.string()) for name in ("state", "choice", "error"))]
    + [(name, pa.float64()) for name in ("score", "epochs", "seconds")],
)

Result = dict[str, Any]


class Trials:
    def __init__(self, job: Job[Search], context: Context, lanes: TrainWorkerPool) -> None:
        self.job, self.context, self.lanes = job, context, lanes
        if not job.inputs["pad"].summary["splits"]["val"]:
            raise InputError("a sweep chooses on the validation split, and this zoo's is empty.")
        self.metric = ZooInfo(**job.inputs["pad"].summary["zoo"]).task.metric
        self.choices = choices(job.config.config)
        self.rungs = Rungs(job.config.config, len(self.choices))
        self.fits: dict[int, Fit] = {}
        self.paused: dict[int, Result] = {}
        self.ended: dict[int, Result] = {}
        self.interrupted: dict[int, Failure] = {}  # by outside trouble, which is no verdict on a trial
        for number, choice in enumerate(self.choices):
            try:
                method, work = job.config.trial(choice), self._folder(number)
            except InputError as error:  # settings that are valid one by one, and not together
                self._settle(number, {"state": "failed", "error": str(error)})
                continue
            # A trial is given no file of the test split, and so cannot read it.
            self.fits[number] = Fit.of(
                method, job.config.config.seed, job.inputs, ("train", "val"), work, lanes.request
            )
            self._start(number, 0)
        self._judge()
        if self.ended:
            context.log(f"{job.name}: {len(self.ended)} of {len(self.choices)} trials have already ended")

    @property
    def finished(self) -> bool:
        return len(self.ended) == len(self.choices)

    def watch(self, number: int) -> None:
        self.context.track(self.job, self.fits[number].progress()[1], self._trial(number, "running"))

    def receive(self, number: int, pause: int | None, result: Result | Failure) -> None:
        if isinstance(result, Failure):
            if result.outside:
                self.interrupted[number] = result
                return
            self.context.log(f"{self.job.name}: trial {number} failed, and the rest go on: {result.message}")
            print(result.details)
            result = {"state": "failed", "error": result.message, "curve": self.fits[number].progress()[1]}
            _result_file(self._folder(number), pause).write_json(result)
        self._settle(number, result)
        self._judge()

    def interruption(self) -> Failure:
        """Why it cannot choose, once all the trials that could run have."""
        number, failure = min(self.interrupted.items())
        others = f" and {len(self.interrupted) - 1} more" if len(self.interrupted) > 1 else ""
        message = (
            f"trial {number} {json.dumps(self.choices[number])}{others} could not finish: {failure.message}\n"
            "That may be no fault of those settings, so none were chosen. Run again to finish what is left."
        )
        return replace(failure, message=message)

    def commit(self) -> Summary:
        scored = {
            number: tuple(each["merit"])
            for number, each in sorted(self.ended.items())
            if each["state"] == "finished"
        }
        if not scored:
            raise RunError(
                f"none of its {len(self.choices)} trials finished. The first said: {self._first_error()}"
            )
        best = max(scored, key=scored.__getitem__)
        rows, curves = [], []
        for number, result in sorted(self.ended.items()):
            facts = {name: result.get(name) for name in ("state", "error", "score", "epochs", "seconds")}
            rows.append({"trial": number, "choice": json.dumps(self.choices[number]), **facts})
            curves.append({**asdict(self._trial(number, result["state"])), "curve": result.get("curve", [])})
        output = self.job.output
        output.write("trials.parquet", pa.Table.from_pylist(rows, TRIALS))
        output.write("trials.json", json.dumps({"format_version": 1, "trials": curves}).encode())
        for number in scored:
            folder = self._folder(number) / "predictor"
            if number == best:
                for file in folder.children():
                    output.write(f"predictor/{file.name}", file.read())
            else:
                folder.delete()
        states = [row["state"] for row in rows]
        counts = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
        chosen = ", ".join(
            f"{key}={value:.3g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in self.choices[best].items()
        )
        score = self.ended[best]["score"]
        return {
            "method": self.job.config.method.name,
            "chosen": self.choices[best],
            "chosen_trial": best,
            "metric": self.metric,
            "score": score,
            "trial_seconds": sum(row["seconds"] or 0 for row in rows),
            "note": f"trials: {counts}; chose {chosen}"
            + ("" if score is None else f" (validation {score:.3f})"),
        }

    def _first_error(self) -> str:
        return next((each["error"] for _, each in sorted(self.ended.items()) if each.get("error")), "")

    def _folder(self, number: int) -> Location:
        return self.job.work / f"trial-{number:05d}"

    def _trial(self, number: int, state: str) -> Trial:
        settings = self.fits[number].method.dump() if number in self.fits else self.choices[number]
        result = self.ended.get(number, {})
        return Trial(number, settings, state, result.get("score"), result.get("error"))

    def _start(self, number: int, epoch: int) -> None:
        pause = self.rungs.after(epoch)
        if result := _result_file(self._folder(number), pause).read_json():
            self._settle(number, result)
        else:
            fit = self.fits[number]
            self.lanes.submit((self, number, pause), partial(_run, fit, pause), fit.share_done())

    def _settle(self, number: int, result: Result) -> None:
        if result["state"] == "paused":
            self.paused[number] = result
            self.rungs.pause(number, result["epochs"], result["merit"][0])
            return
        self.ended[number] = result
        self.rungs.end(number)
        (self._folder(number) / STATE_FILE).delete()
        self.context.track(self.job, result.get("curve", []), self._trial(number, result["state"]))
        done = f"{len(self.ended)}/{len(self.choices)} trials"
        self.context.progress(self.job, len(self.ended) / len(self.choices), done)

    def _judge(self) -> None:
        while verdicts := self.rungs.verdicts():
            for number, epoch, goes_on in verdicts:
                result = self.paused.pop(number)
                if goes_on:
                    self._start(number, epoch)
                else:
                    self._settle(number, result | {"state": "stopped"})


def _result_file(folder: Location, pause: int | None) -> Location:
    return folder / f"result-{pause or 'end'}.json"


def _run(fit: Fit, pause: int | None, device: torch.device) -> Result:
    """Train until `pause` epochs are done, or to the end."""
    predictor, history = fit.train(device, pause)
    output, ended = leaders(Output(fit.work)), history.paused_merit is None
    merit = history.paused_merit or history.best_merit
    if ended:
        fit.save(predictor, output, device)
    result = {
        "state": "finished" if ended else "paused",
        "merit": merit,
        "score": None if merit[0] == UNDEFINED else merit[0],
        "epochs": history.curve[-1]["epoch"] if ended else pause,
        "seconds": history.seconds,
        "curve": history.curve,
    }
    output.write(_result_file(fit.work, pause).name, json.dumps(result).encode())
    return result
