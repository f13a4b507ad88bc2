"""Settings of the methods that run probes. Defaults are those of each form's first published benchmark."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from hiddenprobe.methods.settings import (
    JOINT_ONLY,
    Dropout,
    Generator,
    ProbeCount,
    ProbingSettings,
    SizedSettings,
    Small,
)
from hiddenprobe.methods.train_settings import Loss, Precision, Schedule
from hiddenprobe.networks.capture import Capture
from hiddenprobe.probes.fixed import MAX_PROBES
from hiddenprobe.zoo.properties import ZooProperties

NOT_INRS = "networks that are not MLPs on 2-D points"


class _Attending(ProbingSettings):
    width: PositiveInt
    depth: PositiveInt = 2
    heads: PositiveInt = 8
    dropout: Dropout = 0.1

    clip: PositiveFloat | None = 1.0


class _Observing(ProbingSettings):
    # The hidden layers to observe, from 0 or from -1 for the last. None is all of them.
    layers: tuple[int, ...] | None = Field(None, min_length=1)


class HiddenProbeSettings(_Observing):
    """The default: pools neurons, each described by its responses to all probes, and redraws an INR."""

    model = "hiddenprobe.methods.probing.hiddenprobe:HiddenProbe"
    published_on: ClassVar = {"inr": Small(picture=28, width=64, lr=3e-3, probe_lr=0.01)}
    small = Small(probes=32, width=64)
    small_on: ClassVar = {"inr": Small(probes=64)}  # redrawing takes more probes than a layer has neurons

    width: PositiveInt = 128
    depth: PositiveInt = 1  # maps of a token, once it knows its layer
    dropout: Dropout = 0.0
    # The side of the picture that an MLP on the plane is redrawn as, or 0 for none.
    picture: Annotated[int, Field(ge=2, le=256)] | Literal[0] = 0
    channels: PositiveInt = 16  # of the picture's first convolution
    generator: Generator = "pyramid"
    image_share: float = Field(1.0, ge=0, le=1)

    lr: PositiveFloat = 2e-3
    probe_lr: PositiveFloat | None = 0.1
    warmup_share: float = Field(0.05, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 0.05
    clip: PositiveFloat | None = 1.0
    loss: Loss = "standardised-mse"

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        return f"a picture from {NOT_INRS}; set 'picture: 0'" if self.picture and not zoo.inr else None

    def capture(self) -> Capture:
        return Capture(layers=self.layers, site="pre" if self.picture else "post")


class NeuronSettings(_Attending, _Observing):
    """HiddenProbe as published for CIFAR-10 INRs: a token per neuron."""

    model = "hiddenprobe.methods.probing.hiddenprobe_neurons:NeuronTokens"
    families = ("mlp",)
    paper_name = "HiddenProbe"
    small = Small(probes=32, width=48, dropout=0.0, lr=1e-3, warmup_steps=0, ema=None, precision="float32")

    width: PositiveInt = 120
    probe_seed: NonNegativeInt | None = 0

    lr: PositiveFloat = 2e-4
    probe_lr: PositiveFloat | None = 2e-3
    weight_decay: NonNegativeFloat = 0.1
    schedule: Schedule = "plateau"
    min_lr: NonNegativeFloat = 1e-6
    warmup_steps: NonNegativeInt = 300
    ema: float | None = Field(0.999, gt=0, lt=1)
    precision: Precision = "bfloat16"

    def capture(self) -> Capture:
        # The readout takes the sine of 30 times these, which half precision would blur.
        return Capture(layers=self.layers, site="pre", dtype="float32")


class PerProbeSettings(_Observing):
    """HiddenProbe as published for MNIST and Fashion-MNIST INRs: neurons pooled probe by probe."""

    model = "hiddenprobe.methods.probing.hiddenprobe_perprobe:PerProbe"
    families = ("mlp",)
    paper_name = "HiddenProbe"
    small = Small(probes=32, width=128)

    width: PositiveInt = 256
    bounded: bool = False

    batch_size: PositiveInt = 64
    lr: PositiveFloat = 7e-4
    schedule: Schedule = "plateau"
    plateau_factor: float = Field(0.3, gt=0, lt=1)
    min_lr: NonNegativeFloat = 1e-6

    def capture(self) -> Capture:
        return Capture(layers=self.layers, site="pre", dtype="float32")


class CnnSettings(_Observing):
    """HiddenProbe as published for CNN zoos: pooled map summaries, fused with ProbeGen."""

    model = "hiddenprobe.methods.probing.hiddenprobe_cnn:CnnFusion"
    families = ("cnn",)
    paper_name = "HiddenProbe"
    small = Small(probes=32, width=32, output_width=128, rank=16, lr=1e-3, precision="float32")

    width: PositiveInt = 64
    output_width: PositiveInt = 256
    rank: PositiveInt = 48

    epochs: PositiveInt | None = 150
    probe_lr: PositiveFloat | None = 6e-4
    schedule: Schedule = "plateau"
    plateau_factor: float = Field(0.7, gt=0, lt=1)
    plateau_patience: NonNegativeInt = 4
    min_lr: NonNegativeFloat = 3e-5
    precision: Precision = "bfloat16"

    def capture(self) -> Capture:
        return Capture(layers=self.layers, site="both", reduce="cells", dtype="float32")


class _OnTransformers(_Attending):
    families = ("transformer",)

    probes: ProbeCount = 256
    width: PositiveInt = 192
    heads: PositiveInt = 6

    epochs: PositiveInt | None = None
    steps: PositiveInt | None = 40_000
    probe_lr: PositiveFloat | None = 5e-4
    weight_decay: NonNegativeFloat = 1e-3
    loss: Loss = "standardised-mse"


class TransformerSettings(_OnTransformers, _Observing):
    """HiddenProbe as published for transformer zoos: a token per channel and per probe."""

    model = "hiddenprobe.methods.probing.hiddenprobe_transformer:ChannelTokens"
    symmetry = "head order and bases, unit order"
    paper_name = "HiddenProbe"
    small = Small(probes=32, width=48, encoder_width=64, heads=4, dropout=0.0, lr=1e-3, epochs=30)

    encoder_width: PositiveInt = 128

    lr: PositiveFloat = 2.5e-4
    schedule: Schedule = "plateau"
    plateau_patience: NonNegativeInt = 5

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        return super().unsupported_reason(zoo) or (None if zoo.uniform else "a zoo of mixed architectures")

    def capture(self) -> Capture:
        return Capture(layers=self.layers, reduce="none", dtype="float32")


class ProbeGenTransformerSettings(_OnTransformers, SizedSettings):
    """ProbeGen as the paper ran it on transformer zoos: a token per probe's outputs."""

    model = "hiddenprobe.methods.probing.probegen_transformer:LogitTokens"
    symmetry = "all"
    paper_name = "ProbeGen"
    grows = ("inner", 8)
    small = Small(probes=32, width=48, inner=96, heads=4, dropout=0.0, lr=1e-3, epochs=30)

    inner: PositiveInt = 1632

    lr: PositiveFloat = 5e-4


class ProbeGenSettings(SizedSettings):
    """ProbeGen: an MLP on the outputs alone."""

    model = "hiddenprobe.methods.probing.probegen:ProbeGen"
    source, symmetry = "Kahana et al., 2025", "all"
    paper_name = "ProbeGen"
    grows = ("width", 1)
    small = Small(probes=32, width=128)

    width: PositiveInt = 256
    # The paper's rerun first maps each probe's outputs to this many numbers.
    per_probe: PositiveInt | None = None
    bounded: bool = False


class VanillaSettings(ProbeGenSettings):
    """Vanilla probing: ProbeGen with the probes themselves as parameters."""

    paper_name = "Vanilla Probing (128 probes)"

    generator: Generator = "direct"


class RenderSettings(ProbingSettings):
    """Draw an INR's picture on a fixed grid, and read it with two convolutions."""

    model = "hiddenprobe.methods.probing.render:Render"
    families = ("mlp",)
    source, symmetry = "this project", "all"
    on_grid, ignored_fields = True, JOINT_ONLY - {"probes"}
    small = Small(probes=36, channels=16)

    probes: int = Field(128, ge=4, le=MAX_PROBES)
    channels: PositiveInt = 32  # of the first convolution; the second has twice as many
    width: PositiveInt = 128

    lr: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.05
    loss: Loss = "standardised-mse"

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        return super().unsupported_reason(zoo) or (None if zoo.inr else NOT_INRS)
