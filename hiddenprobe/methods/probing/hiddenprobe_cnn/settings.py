from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from hiddenprobe.methods.probing.settings import HiddenLayerSettings
from hiddenprobe.methods.settings import Defaults
from hiddenprobe.methods.train_settings import Precision, Schedule
from hiddenprobe.networks.capture import Capture


class CnnSettings(HiddenLayerSettings):
    """HiddenProbe as published for CNN zoos: pooled map summaries, fused with ProbeGen."""

    model = "hiddenprobe.methods.probing.hiddenprobe_cnn.model:CnnFusion"
    families = ("cnn",)
    paper_name = "HiddenProbe"
    small = Defaults(probes=32, width=32, output_width=128, rank=16, lr=1e-3, precision="float32")

    width: PositiveInt = Field(64, description="The width of the summary of the hidden maps.")
    output_width: PositiveInt = Field(256, description="The width of the MLP on the outputs.")
    rank: PositiveInt = Field(
        48, description="The rank of the product that fuses the outputs with the hidden summary."
    )

    epochs: PositiveInt | None = 150
    probe_lr: PositiveFloat | None = 6e-4
    schedule: Schedule = "plateau"
    plateau_factor: float = Field(0.7, gt=0, lt=1)
    plateau_patience: NonNegativeInt = 4
    min_lr: NonNegativeFloat = 3e-5
    precision: Precision = "bfloat16"

    def capture(self) -> Capture:
        return Capture(layers=self.layers, site="both", reduce="cells", dtype="float32")
