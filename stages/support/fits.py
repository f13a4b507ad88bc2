"""One fit as a piece of work: what it reads, how it runs in a worker, and how the driver follows it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.capture import Capture
from hiddenprobe.probes import fixed
from hiddenprobe.storage import Location
from hiddenprobe.zoo.info import ZooInfo
from stages.support import devices
from stages.support.contract import Context, Failure, Job, Outcome, Success
from stages.support.files import Artifact, Output, Summary
from stages.support.lanes import run_tasks

if TYPE_CHECKING:
    import torch

    from hiddenprobe.training.checkpoint import History
    from hiddenprobe.training.examples import Examples
    from hiddenprobe.training.predictor import Predictor

BANK_FILE = "probes.safetensors"

# The splits that this worker last loaded, since its next fit usually reads the same ones.
_loaded: dict[tuple[Location, ...], Examples] = {}


@dataclass(frozen=True)
class Fit:
    method: MethodSpec
    seed: int
    zoo: ZooInfo
    # The files of each split that this fit may read.
    splits: Mapping[str, tuple[Location, ...]]
    bank: Location | None
    work: Location

    @classmethod
    def of(
        cls,
        method: MethodSpec,
        seed: int,
        inputs: Mapping[str, Artifact],
        splits: Sequence[str],
        work: Location,
    ) -> Fit:
        cached = method.cached_capture is not None
        source = inputs["trace" if cached else "pad"]
        return cls(
            method,
            seed,
            ZooInfo(**inputs["pad"].summary["zoo"]),
            {split: source.starting(f"{split}-") for split in splits},
            inputs["probes"].folder / BANK_FILE if cached else None,
            work,
        )

    def load(self, split: str, device: torch.device) -> Examples:
        for files in _loaded.keys() - set(self.splits.values()):
            del _loaded[files]
        files = self.splits[split]
        if files not in _loaded:
            _loaded[files] = _load(files, self.method.cached_capture, device)
        return _loaded[files]

    def train(self, device: torch.device) -> tuple[Predictor, History]:
        from hiddenprobe.training import loop

        def publish(history: History, done: float) -> None:
            (self.work / "progress.json").write_json({"done": done, "curve": history.curve})

        bank = fixed.from_bytes(self.bank.read()) if self.bank else None
        predictor = loop.new_predictor(self.method, self.zoo, bank, self.seed).to(device)
        train, val = self.load("train", device), self.load("val", device)
        return predictor, loop.fit(predictor, train, val, self.seed, self.work / "state.safetensors", publish)


def _load(files: Sequence[Location], capture: Capture | None, device: torch.device) -> Examples:
    from hiddenprobe.training import examples

    return examples.load_traces(files, capture, device) if capture else examples.load_networks(files, device)


# Runs in a Train worker: trains the fit, and writes what the stage keeps of it.
Finish = Callable[[Fit, Output, "torch.device"], Summary]


def run_fits(
    fits: Mapping[Job[Any], Fit], finish: Finish, context: Context
) -> Iterator[tuple[Job[Any], Outcome]]:
    jobs, request = list(fits), context.resources.request("train")

    def watch(index: int) -> None:
        progress = (fits[jobs[index]].work / "progress.json").read_json()
        if progress and progress["curve"]:
            last = progress["curve"][-1]
            score = last.get("val_kendall_tau", last.get("val_accuracy"))
            note = f"epoch {last['epoch']:.3g}" + ("" if score is None else f", validation {score:.3f}")
            context.progress(jobs[index], progress["done"], note)
            context.curve(jobs[index], progress["curve"])

    context.progress(jobs[0], 0, "starting workers")
    tasks = [partial(_task, finish, fits[job], job.output) for job in jobs]
    for index, result in run_tasks(tasks, request, context.scratch, watch):
        job = jobs[index]
        if isinstance(result, Failure):
            yield job, result
        else:
            output, success = result
            job.output.files |= output.files
            devices.warn_if_unused(context, job.name, request, success.summary["device"])
            yield job, success


def _task(finish: Finish, fit: Fit, output: Output, device: torch.device) -> tuple[Output, Success]:
    began = time.perf_counter()
    summary = finish(fit, output, device) | devices.describe(device)
    return output, Success(summary, max(time.perf_counter() - began, summary.get("train_seconds", 0)))
