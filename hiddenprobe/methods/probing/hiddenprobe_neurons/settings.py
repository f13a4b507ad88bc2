from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from hiddenprobe.methods.probing.settings import AttentionSettings, HiddenLayerSettings
from hiddenprobe.methods.settings import Defaults
from hiddenprobe.methods.train_settings import Precision, Schedule
from hiddenprobe.networks.capture import Capture


class NeuronSettings(AttentionSettings, HiddenLayerSettings):
    """HiddenProbe as published for CIFAR-10 INRs: a token per neuron."""

    model = "hiddenprobe.methods.probing.hiddenprobe_neurons.model:NeuronTokens"
    families = ("mlp",)
    paper_name = "HiddenProbe"
    small = Defaults(probes=32, width=48, dropout=0.0, lr=1e-3, warmup_steps=0, ema=None, precision="float32")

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
