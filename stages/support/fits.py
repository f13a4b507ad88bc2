"""One fit as a piece of work: what it reads, how it runs in a worker, and how the driver follows it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from hiddenprobe.core.storage import Location
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.capture import Capture
from hiddenprobe.probes import fixed
from hiddenprobe.zoo.info import ZooInfo
from stages.executors.train_pool import TrainWorkerPool
from stages.support import devices
from stages.support.files import Artifact, Output, Summary
from stages.support.resources import Request
from stages.support.stage import Context, Failure, Job, Outcome, Success

if TYPE_CHECKING:
    import torch

    from hiddenprobe.predictor.model import Predictor
    from hiddenprobe.training.checkpoint import History
    from hiddenprobe.training.data import SplitDataset

BANK_FILE = "probes.safetensors"
STATE_FILE = "state.safetensors"

# The splits that this worker last loaded, since its next fit usually reads the same ones.
_loaded: dict[tuple[Location, ...], SplitDataset] = {}


@dataclass(frozen=True)
class Fit:
    method: MethodSpec
    seed: int
    zoo: ZooInfo
    # The files of each split that this fit may read. It knows of no others.
    splits: Mapping[str, tuple[Location, ...]]
    bank: Location | None
    work: Location
    request: Request

    @classmethod
    def of(
        cls,
        method: MethodSpec,
        seed: int,
        inputs: Mapping[str, Artifact],
        splits: Sequence[str],
        work: Location,
        request: Request,
    ) -> Fit:
        source, bank = inputs["pad"], None
        if method.cached_capture:
            traces = {
                Capture(**each.summary["capture"]): each for each in inputs.values() if each.stage == "trace"
            }
            source = traces[method.cached_capture]
            bank = inputs["probes"].folder / BANK_FILE
        files = {split: source.starting(f"{split}-") for split in splits}
        return cls(method, seed, ZooInfo(**inputs["pad"].summary["zoo"]), files, bank, work, request)

    def load(self, split: str, device: torch.device) -> SplitDataset:
        from hiddenprobe.training import data

        for files in _loaded.keys() - set(self.splits.values()):
            del _loaded[files]
        files, capture = self.splits[split], self.method.cached_capture
        if files not in _loaded:
            # The train split may take half, which leaves room for the others and for reading them.
            budget = devices.data_budget(self.request, device) / (2 if split == "train" else 8)
            load = partial(data.load_traces, capture=capture) if capture else data.load_networks
            _loaded[files] = load(files, device=device, budget=budget)
        return _loaded[files]

    def train(self, device: torch.device, pause: int | None = None) -> tuple[Predictor, History]:
        from hiddenprobe.training import trainer

        def publish(history: History, done: float) -> None:
            (self.work / "progress.json").write_json({"done": done, "curve": history.curve})

        bank = fixed.from_bytes(self.bank.read()) if self.bank else None
        predictor = trainer.new_predictor(self.method, self.zoo, bank, self.seed).to(device)
        train, val = self.load("train", device), self.load("val", device)
        return predictor, trainer.fit(
            predictor, train, val, self.seed, self.work / STATE_FILE, publish, pause
        )

    def save(self, predictor: Predictor, output: Output, device: torch.device) -> None:
        from hiddenprobe.predictor import saved
        from hiddenprobe.training import trainer

        trainer.fit_range_detector(predictor, self.load("train", device))
        for name, content in saved.files(predictor).items():
            output.write(f"predictor/{name}", content)

    def progress(self) -> tuple[float, list[dict[str, Any]]]:
        """The share done and the curve so far, as the driver sees them."""
        return _progress(self.work)

    def share_done(self) -> Callable[[], float]:
        """A reader of the first, which can be sent to a process that cannot import the user's method."""
        work = self.work
        return lambda: _progress(work)[0]


def _progress(work: Location) -> tuple[float, list[dict[str, Any]]]:
    found = (work / "progress.json").read_json() or {"done": 0, "curve": []}
    return found["done"], found["curve"]


# Runs in each worker of a lane, and writes what the stage keeps.
Finish = Callable[[Output, "torch.device"], Summary]


def run_jobs(
    tasks: Mapping[Job[Any], Finish], context: Context, fits: Mapping[Job[Any], Fit] | None = None
) -> Iterator[tuple[Job[Any], Outcome]]:
    """Do each job on Ray Train, following those that are `fits` as they go."""

    def watch(job: Job[Any]) -> None:
        done, curve = fits[job].progress() if fits else (0, [])
        if curve:
            score = curve[-1].get(f"val_{fits[job].zoo.task.metric}") if fits else None
            note = f"epoch {curve[-1]['epoch']:.3g}" + ("" if score is None else f", validation {score:.3f}")
            context.progress(job, done, note)
            context.track(job, curve)

    request = context.resources.request("train")
    lanes = TrainWorkerPool(request, context.scratch)
    for job, finish in tasks.items():
        lanes.submit(job, partial(_task, finish, job.output), fits[job].share_done() if fits else None)
    context.progress(next(iter(tasks)), 0, "starting workers")
    for job, result in lanes.results(watch):
        if isinstance(result, Failure):
            yield job, result
        else:
            output, success = result
            job.output.files |= output.files
            devices.warn_if_unused(context, job.name, request, success.summary["device"])
            yield job, success


def leaders(output: Output) -> Output:
    """`output` for the first worker of a team. What the others write would be the same, and is dropped."""
    from hiddenprobe.training import distributed

    return _Dropped(output.folder) if distributed.rank() else output


class _Dropped(Output):
    def write_chunks(self, *arguments: Any, **options: Any) -> None:
        pass


def _task(finish: Finish, output: Output, device: torch.device) -> tuple[Output, Success]:
    began = time.perf_counter()
    summary = finish(leaders(output), device) | devices.describe(device)
    # A fit that was resumed took longer than this attempt did.
    return output, Success(summary, max(time.perf_counter() - began, summary.get("train_seconds", 0)))
