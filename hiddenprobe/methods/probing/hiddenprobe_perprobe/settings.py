from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from hiddenprobe.methods.probing.settings import HiddenLayerSettings
from hiddenprobe.methods.settings import Defaults
from hiddenprobe.methods.train_settings import Schedule
from hiddenprobe.networks.capture import Capture


class PerProbeSettings(HiddenLayerSettings):
    """HiddenProbe as published for MNIST and Fashion-MNIST INRs: neurons pooled probe by probe."""

    model = "hiddenprobe.methods.probing.hiddenprobe_perprobe.model:PerProbe"
    families = ("mlp",)
    paper_name = "HiddenProbe"
    small = Defaults(probes=32, width=128)

    width: PositiveInt = Field(256, description="The width of the head's hidden layers.")
    bounded: bool = False

    batch_size: PositiveInt = 64
    lr: PositiveFloat = 7e-4
    schedule: Schedule = "plateau"
    plateau_factor: float = Field(0.3, gt=0, lt=1)
    min_lr: NonNegativeFloat = 1e-6

    def capture(self) -> Capture:
        return Capture(layers=self.layers, site="pre", dtype="float32")
