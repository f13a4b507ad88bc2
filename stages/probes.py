"""Make the fixed bank of probes that `trace` runs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from hiddenprobe.core.keys import keyed
from hiddenprobe.core.settings import Settings, UserPath
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.probes import fixed
from hiddenprobe.zoo.info import ZooInfo
from stages.support.files import Output, Summary
from stages.support.fits import BANK_FILE, Fit, run_jobs
from stages.support.stage import Context, Job, Outcome, Stage, in_turn

if TYPE_CHECKING:
    import torch


class ProbesConfig(Settings):
    kind: Literal["random", "grid", "file", "learned"] = "random"
    count: int = Field(128, ge=1, le=fixed.MAX_PROBES)
    seed: NonNegativeInt = 0
    file: UserPath | None = None
    # A learned bank is the probes of a short joint fit of this method.
    method: str = "hiddenprobe"
    size: Literal["published", "small"] = "small"
    epochs: PositiveInt = 3

    @model_validator(mode="after")
    def _file_goes_with_its_kind(self) -> Self:
        if (self.kind == "file") != (self.file is not None):
            raise ValueError("'kind: file' and 'file' go together; give both or neither.")
        return self

    def in_effect(self) -> dict[str, object]:
        """The settings that this kind reads, the file aside."""
        used = {"random": {"count", "seed"}, "grid": {"count"}, "file": set(), "learned": {"count", "seed"}}
        return keyed(self, include={"kind", *used[self.kind]})


@dataclass(frozen=True)
class Order:
    probes: ProbesConfig
    learner: MethodSpec | None


def run(jobs: Sequence[Job[Order]], context: Context) -> Iterator[tuple[Job[Order], Outcome]]:
    yield from in_turn(_make)([job for job in jobs if not job.config.learner], context)
    fits = {}
    for job in jobs:
        if learner := job.config.learner:
            request = context.resources.request("train")
            fits[job] = Fit.of(
                learner, job.config.probes.seed, job.inputs, ("train", "val"), job.work, request
            )
    if fits:
        yield from run_jobs({job: partial(_learn, fit) for job, fit in fits.items()}, context, fits)


def _make(job: Job[Order], context: Context) -> Summary:
    config = job.config.probes
    architecture = ZooInfo(**job.inputs["pad"].summary["zoo"]).architecture
    if config.file:
        bank = fixed.file_bank(architecture, config.file)
    elif config.kind == "grid":
        bank = fixed.grid_bank(architecture, config.count)
    else:
        bank = fixed.random_bank(architecture, config.count, config.seed)
    return _store(bank, config.kind, job.output)


def _learn(fit: Fit, output: Output, device: torch.device) -> Summary:
    predictor, _ = fit.train(device)
    return _store(predictor.bank(), "learned", output)


def _store(bank: fixed.Bank, kind: str, output: Output) -> Summary:
    output.write(BANK_FILE, fixed.to_bytes(bank))
    count = sum(map(len, bank.values()))
    return {"kind": kind, "count": count, "note": f"{count} probes ({kind})"}


STAGE = Stage("probes", 1, run, needs=lambda order: "train" if order.learner else None)
