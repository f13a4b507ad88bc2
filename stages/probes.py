"""Make the fixed bank of probes that `trace` runs."""

from dataclasses import dataclass
from functools import partial
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from hiddenprobe.core.settings import Settings, UserPath
from hiddenprobe.methods.spec import MethodSpec
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.registry import get_family
from hiddenprobe.probes import fixed, given
from hiddenprobe.probes.banks import DEFAULT_COUNT, make_bank
from hiddenprobe.probes.labels import given_labels
from stages.fitting.fits import BANK_FILE, Fit
from stages.fitting.worker_job import WorkerJob
from stages.jobs.files import Output
from stages.jobs.stage import Context, Job, Stage
from stages.jobs.summaries import PadSummary, ProbesSummary
from stages.workers.worker import Worker


class ProbesConfig(Settings):
    kind: Literal["random", "grid", "file", "text", "images", "learned"] = Field(
        "random",
        description="`random` is drawn within `input_range`, or drawn from the built-in prompts for a model "
        "with a tokenizer. `grid` is even over vector inputs. `file`, `text` and `images` are your own, and "
        "`learned` is the probes of a short joint fit.",
    )
    count: int = Field(
        DEFAULT_COUNT,
        ge=1,
        le=fixed.MAX_PROBES,
        description="Probes in the bank. If given, it also sets every joint method's `probes`.",
    )
    seed: NonNegativeInt = Field(0, description="Draws a random bank, or seeds the fit of a learned one.")
    smooth: bool = Field(
        True,
        description="Whether random images are blobs of every size, or else white noise. A comparison "
        "defaults to the noise.",
    )
    file: UserPath | None = Field(
        None,
        description="For `file`, a `.npy` array whose first axis counts probes: (N, d), (N, C, H, W), "
        "(N, tokens, width) or (N, tokens) ids. For `text`, a prompt on each line; the default is the "
        "built-in ones. For `images`, a folder.",
    )
    labels: UserPath | None = Field(
        None,
        description="The class number or the true values of each of your own probes, as a table or a `.npy` "
        "array. `rank` and the default method read them.",
    )
    method: str = Field("hiddenprobe", description="The method whose fit makes a learned bank.")
    size: Literal["published", "small"] = Field("small", description="That method's size.")
    epochs: PositiveInt = Field(3, description="The length of that fit.")

    @model_validator(mode="after")
    def _file_goes_with_its_kind(self) -> Self:
        if self.kind != "text" and (self.kind in ("file", "images")) != (self.file is not None):
            kind = self.kind if self.kind == "images" else "file"
            raise ValueError(f"'kind: {kind}' and 'file' go together; give both or neither.")
        return self

    def in_effect(self) -> dict[str, object]:
        """Return the settings that this kind of bank reads, except `file`."""
        used = {"random": {"count", "seed", "smooth"}, "grid": {"count"}, "learned": {"count", "seed"}}
        return self.model_dump(mode="json", include={"kind", *used.get(self.kind, ())})

    def read_labels(self) -> list[list[float]] | None:
        return given_labels(self.labels, self.file, "probes.labels").tolist() if self.labels else None

    def bank(
        self, architecture: Architecture, input_range: fixed.InputRange = None
    ) -> tuple[fixed.Bank, list[str]]:
        """Return a bank of any kind but `learned`, and any warnings about it."""
        if self.file:
            return given.file_bank(architecture, self.file, self.kind == "text"), []
        if self.kind == "text":
            return get_family(architecture.family).text_bank(architecture, None), []
        if self.kind == "grid":
            return fixed.grid_bank(architecture, self.count, input_range), []
        return make_bank(self.count, architecture, input_range, self.seed, self.smooth)


@dataclass(frozen=True)
class ProbesSpec:
    probes: ProbesConfig
    bank_method: MethodSpec | None  # whose fit makes a learned bank


def run(job: Job[ProbesSpec], context: Context) -> ProbesSummary | WorkerJob:
    config = job.config.probes
    if job.config.bank_method:
        fit = Fit.of(job, job.config.bank_method, config.seed, ("train", "val"))
        return WorkerJob(job, context, partial(_learn, fit), fit)
    zoo = PadSummary.of(job.inputs["pad"]).zoo
    bank, warnings = config.bank(zoo.architecture, zoo.config.input_range)
    for warning in warnings:
        context.warn_once(warning)
    return _store(bank, config.kind, job.output)


def _learn(fit: Fit, output: Output, worker: Worker) -> ProbesSummary:
    predictor, history, _ = fit.run(worker, scored=())
    return _store(predictor.bank(), "learned", output).model_copy(update={"warnings": history.warnings})


def _store(bank: fixed.Bank, kind: str, output: Output) -> ProbesSummary:
    output.write(BANK_FILE, fixed.to_bytes(bank))
    count = sum(map(len, bank.values()))
    return ProbesSummary(kind=kind, count=count, note=fixed.describe_bank(bank, kind))


STAGE = Stage("probes", 1, run, needs=lambda config: "train" if config.bank_method else None)
