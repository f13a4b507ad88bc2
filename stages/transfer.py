"""Score a finished predictor on the test split of another zoo."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from hiddenprobe.core.errors import InputError
from hiddenprobe.zoo.info import ZooInfo
from stages.support import devices
from stages.support.files import Artifact, Output, Summary
from stages.support.fits import run_jobs
from stages.support.resources import Request
from stages.support.scoring import in_brief, score_splits
from stages.support.stage import Context, Job, Outcome, Stage

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Order:
    name: str  # that the experiment gives the other zoo
    # The user's code that the predictor needs, as the experiment names it.
    factory: str | None
    method: str | None


def run(jobs: Sequence[Job[Order]], context: Context) -> Iterator[tuple[Job[Order], Outcome]]:
    request = context.resources.request("train")
    tasks = {
        job: partial(_score, job.config, job.inputs["train"], job.inputs["pad"], request) for job in jobs
    }
    return run_jobs(tasks, context)


def _score(
    order: Order, fit: Artifact, pad: Artifact, request: Request, output: Output, device: torch.device
) -> Summary:
    from hiddenprobe.predictor import saved
    from hiddenprobe.training.data import load_networks

    predictor = saved.load(fit.folder / "predictor", order.factory, order.method).to(device)
    name, zoo = order.name, ZooInfo(**pad.summary["zoo"])
    predictor.check_compatible(zoo.architecture, f"transfer.{name}")
    if zoo.task != predictor.task:
        raise InputError(
            f"transfer.{name} is not labelled with the classes that the predictor was trained on."
        )
    examples = load_networks(pad.starting("test-"), device, devices.data_budget(request, device) / 2)
    for architecture in {
        each for batch in examples.batches(32) for each in getattr(batch, "architectures", ())
    }:
        predictor.check_compatible(architecture, f"a network of transfer.{name}")
    scores = score_splits(predictor, [(f"transfer:{name}", examples)], output)
    return {"scores": scores, "note": in_brief(scores, fit.summary["metric"])}


STAGE = Stage("transfer", 1, run, needs=lambda config: "train")
