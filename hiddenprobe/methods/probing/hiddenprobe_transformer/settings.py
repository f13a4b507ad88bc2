from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from hiddenprobe.methods.probing.settings import HiddenLayerSettings, TransformerZooSettings
from hiddenprobe.methods.settings import Defaults
from hiddenprobe.methods.train_settings import Schedule
from hiddenprobe.networks.capture import Capture
from hiddenprobe.zoo.properties import ZooProperties


class TransformerSettings(TransformerZooSettings, HiddenLayerSettings):
    """HiddenProbe as published for transformer zoos: a token per channel and per probe."""

    model = "hiddenprobe.methods.probing.hiddenprobe_transformer.model:ChannelTokens"
    symmetry = "head order and bases, unit order"
    paper_name = "HiddenProbe"
    small = Defaults(probes=32, width=48, encoder_width=64, heads=4, dropout=0.0, lr=1e-3, epochs=30)

    encoder_width: PositiveInt = Field(
        128, description="The hidden width of the MLP that makes a token of a channel's responses."
    )

    lr: PositiveFloat = 2.5e-4
    schedule: Schedule = "plateau"
    plateau_patience: NonNegativeInt = 5

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        return super().unsupported_reason(zoo) or (None if zoo.uniform else "a zoo of mixed architectures")

    def capture(self) -> Capture:
        return Capture(layers=self.layers, reduce="none", dtype="float32")
