from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from hiddenprobe.methods.probing.settings import NOT_INRS
from hiddenprobe.methods.settings import JOINT_ONLY, Defaults, ProbingSettings
from hiddenprobe.methods.train_settings import Loss
from hiddenprobe.probes.fixed import MAX_PROBES
from hiddenprobe.zoo.properties import ZooProperties


class RenderSettings(ProbingSettings):
    """Draw an INR's picture on a fixed grid, and read it with two convolutions."""

    model = "hiddenprobe.methods.probing.render.model:Render"
    families = ("mlp",)
    source = "this project"
    symmetry = "all"
    on_grid = True
    ignored_fields = JOINT_ONLY - {"probes"}
    small = Defaults(probes=36, channels=16)

    probes: int = Field(
        128,
        ge=4,
        le=MAX_PROBES,
        description="The most pixels. The picture is the largest square grid within this count.",
    )
    channels: PositiveInt = Field(
        32, description="The channels of the first convolution. The second has twice as many."
    )
    width: PositiveInt = Field(128, description="The width of the linear layer after the convolutions.")

    lr: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.05
    loss: Loss = "standardised-mse"

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        return super().unsupported_reason(zoo) or (None if zoo.inr else NOT_INRS)
