from typing import Annotated, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from hiddenprobe.methods.probing.settings import NOT_INRS, HiddenLayerSettings
from hiddenprobe.methods.settings import Defaults, DropoutRate, GeneratorName
from hiddenprobe.methods.train_settings import Loss
from hiddenprobe.networks.capture import Capture
from hiddenprobe.zoo.properties import ZooProperties


class HiddenProbeSettings(HiddenLayerSettings):
    """The default: pools neurons, each described by its responses to all probes, and redraws an INR."""

    model = "hiddenprobe.methods.probing.hiddenprobe.model:HiddenProbe"
    published_on: ClassVar = {
        "inr": Defaults(picture=28, width=64, lr=3e-3, probe_lr=0.01),
        "huggingface": Defaults(probes=32),
    }
    small = Defaults(probes=32, width=64)
    small_on: ClassVar = {"inr": Defaults(probes=64)}  # redrawing takes more probes than a layer has neurons

    width: PositiveInt = Field(128, description="The width of a neuron's token and of the readout.")
    depth: PositiveInt = Field(
        1, description="Linear layers that a token passes once it has its layer's position."
    )
    dropout: DropoutRate = Field(0.0, description="The dropout rate on the pooled neurons and the outputs.")
    picture: Annotated[int, Field(ge=2, le=256)] | Literal[0] = Field(
        0, description="The side of the picture that an INR is redrawn as, or 0 for none."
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

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        if self.picture and not zoo.inr:
            return f"a picture from {NOT_INRS}; set 'picture: 0'"
        return None

    def capture(self) -> Capture:
        return Capture(layers=self.layers, site="pre" if self.picture else "post")
