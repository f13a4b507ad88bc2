"""Every method that an experiment can name. Settings live apart from models, which import PyTorch."""

from collections.abc import Mapping
from typing import ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from hiddenprobe.methods.settings import MethodSettings, ProbingSettings
from hiddenprobe.networks.capture import Capture


class HiddenProbeSettings(ProbingSettings):
    """A set transformer over neurons, each described by its responses to all probes."""

    model = "hiddenprobe.methods.hiddenprobe:HiddenProbe"
    small: ClassVar[Mapping[str, object]] = {"probes": 32, "width": 64, "depth": 2, "heads": 4}

    width: PositiveInt = 128
    depth: PositiveInt = 3
    heads: PositiveInt = 8
    dropout: float = Field(0.0, ge=0, lt=1)
    layers: tuple[int, ...] | None = None
    generator: Literal["generated", "direct"] = "direct"

    lr: PositiveFloat = 1e-3
    probe_lr: PositiveFloat | None = 3e-2
    weight_decay: NonNegativeFloat = 0.05
    clip: PositiveFloat | None = 1.0
    loss: Literal["standardised-mse", "mse", "bce"] = "standardised-mse"

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")
        return self

    def capture(self) -> Capture:
        return Capture(layers=self.layers)


class ProbeGenSettings(ProbingSettings):
    """ProbeGen: an MLP on the outputs alone."""

    model = "hiddenprobe.methods.probegen:ProbeGen"
    small: ClassVar[Mapping[str, object]] = {"probes": 32, "width": 128}

    width: PositiveInt = 256


class StatNNSettings(MethodSettings):
    """StatNN: an MLP on seven statistics of each weight tensor."""

    model = "hiddenprobe.methods.statnn:StatNN"
    small: ClassVar[Mapping[str, object]] = {"width": 128, "batch_size": 32}

    width: PositiveInt = 1000

    epochs: PositiveInt | None = 50
    batch_size: PositiveInt = 8
    lr: PositiveFloat = 1e-3
    schedule: Literal["constant", "cosine", "plateau"] = "constant"
    loss: Literal["standardised-mse", "mse", "bce"] = "bce"


METHODS: dict[str, type[MethodSettings]] = {
    "hiddenprobe": HiddenProbeSettings,
    "probegen": ProbeGenSettings,
    "statnn": StatNNSettings,
}
