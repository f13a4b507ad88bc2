from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from hiddenprobe.methods.probing.settings import HiddenLayerSettings
from hiddenprobe.methods.settings import Defaults, DropoutRate, GeneratorName
from hiddenprobe.methods.train_settings import Loss, TrainSettings
from hiddenprobe.networks.capture import Capture
from hiddenprobe.zoo.properties import ZooProperties
from hiddenprobe.zoo.table import SplitSizes

MAX_PICTURE_POINTS = 64**3
MAX_EXAMPLES = 2048  # that the kernel head keeps
MIN_COMPARED_GROUPS = 20  # of the validation split. Among fewer, a few lucky networks would choose the head.
SMALL_NETWORKS, SMALL_GROUPS = 300, 128  # up to either, the neural head has too little to learn from


class HiddenProbeSettings(HiddenLayerSettings):
    """The default: pools neurons' responses, redraws a field, and gives a small zoo a kernel head."""

    model = "hiddenprobe.methods.probing.hiddenprobe.model:HiddenProbe"
    published_on: ClassVar = {
        "points": Defaults(probe_lr=0.01),  # longer steps jump over a field's detail, and end in its corners
        "curve": Defaults(picture=256, width=64, lr=3e-3),
        "inr": Defaults(picture=28, width=64, lr=3e-3, probe_lr=0.01),
        # An odd side puts points on the planes through the centre, where flat shapes lie. A volume is
        # costly to draw, and with fixed probes it is drawn only once. A ReLU neuron that no probe wakes is
        # missing from the picture, so there are many probes.
        "volume": Defaults(picture=25, probes=512, generator="fixed", width=64, lr=3e-3),
        "huggingface": Defaults(probes=32),
    }
    for_learning_probes = Defaults(head="neural", generator="pyramid")
    small = Defaults(probes=32, width=64)
    small_on: ClassVar = {
        "inr": Defaults(probes=64),  # redrawing takes more probes than a layer has neurons
        "volume": Defaults(picture=13),
    }

    layers: tuple[int, ...] | None = Field(
        None,
        description="The hidden layers to read, counted from 0, or from -1 for the last. Null is all of "
        "them, and `[]` leaves only the outputs.",
    )
    head: Literal["auto", "neural", "kernel"] = Field(
        "auto",
        description="`neural` trains by gradient steps. `kernel` is ridge regression on summaries, and "
        "learns no probes. `auto` is the kernel on a small zoo. On a larger one it fits both in turn, and "
        "keeps the kernel unless the other validates clearly better.",
    )
    weight_statistics: bool = Field(
        True,
        description="Whether a joint fit's kernel head also reads statistics of the weights. A cached fit "
        "has only traces.",
    )
    probe_labels: tuple[tuple[float, ...], ...] | None = Field(
        None,
        exclude_if=lambda labels: labels is None,
        description="Where a predictor keeps `probes.labels`. Give them there, and not here.",
    )
    width: PositiveInt = Field(128, description="The width of a neuron's token and of the readout.")
    depth: PositiveInt = Field(
        1, description="Linear layers that a token passes once it has its layer's position."
    )
    output_columns: PositiveInt | None = Field(
        32_768,
        description="The most numbers that the neural head reads of all outputs. More are sampled.",
    )
    dropout: DropoutRate = Field(0.0, description="The dropout rate on the pooled neurons and the outputs.")
    picture: Annotated[int, Field(ge=2, le=256)] | Literal[0] = Field(
        0, description="The side of the grid on which an MLP of up to three inputs is redrawn, or 0 for none."
    )
    symmetries: Literal["none", "flips", "all"] = Field(
        "none",
        description="How the neural head's pictures are turned at random in training: `flips` mirrors any "
        "axes, and `all` also exchanges them, which gives the quarter turns.",
    )
    channels: PositiveInt = Field(
        16, description="The channels of the picture's first convolution. The second has twice as many."
    )
    generator: GeneratorName = "pyramid"
    image_share: float = Field(1.0, ge=0, le=1)

    lr: PositiveFloat = 2e-3
    probe_lr: PositiveFloat | None = 0.1
    warmup_share: float = Field(0.05, ge=0, lt=1)
    weight_decay: NonNegativeFloat = 0.05
    clip: PositiveFloat | None = 1.0
    loss: Loss = "standardised-mse"

    @property
    def redraws(self) -> bool:
        return bool(self.picture) and self.layers is None

    @model_validator(mode="after")
    def _symmetries_need_a_picture(self) -> Self:
        if self.symmetries != "none" and not self.redraws:
            raise ValueError("'symmetries' turns the redrawn picture, so set 'picture' and not 'layers'.")
        return self

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        if not self.picture:
            return None
        axes = zoo.inputs or 2  # until the inputs are known
        if zoo.family != "mlp" or axes > 3:
            return "a picture from networks that are not MLPs of one to three inputs; set 'picture: 0'"
        if (points := self.picture**axes) > MAX_PICTURE_POINTS:
            return f"a picture of {points:,} points; the limit is {MAX_PICTURE_POINTS:,}, so lower 'picture'"
        return None

    def suited_to(self, sizes: SplitSizes) -> Defaults:
        return {"head": "kernel"} if self.head == "auto" and _is_small(sizes) else {}

    def cross_validates(self, sizes: SplitSizes) -> bool:
        return self.head == "kernel" and _is_small(sizes)

    def idle_fields(self) -> set[str]:
        if self.head != "kernel":
            return set()
        of_neural_head = {"width", "depth", "output_columns", "dropout", "symmetries", "channels"}
        return (TrainSettings.model_fields.keys() - {"loss"}) | of_neural_head | {"probe_lr", "probe_min_lr"}

    def outcome(self) -> str | None:
        return "it has the kernel head" if self.head == "kernel" else None

    def capture(self) -> Capture:
        return Capture(
            layers=self.layers,
            site="pre" if self.picture else "post",
            predictions=self.probe_labels is not None,
        )


def _is_small(sizes: SplitSizes) -> bool:
    if sizes.val_groups < MIN_COMPARED_GROUPS and sizes.train <= MAX_EXAMPLES:
        return True  # the neural head could not show that it is better
    return sizes.train + sizes.val <= SMALL_NETWORKS or sizes.train_groups + sizes.val_groups <= SMALL_GROUPS
