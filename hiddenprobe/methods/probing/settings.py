"""Bases of the settings of several probing methods.

A method's defaults are those of its first published benchmark.
"""

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from hiddenprobe.methods.settings import DropoutRate, ProbeCount, ProbingSettings
from hiddenprobe.methods.train_settings import Loss

NOT_INRS = "networks that are not MLPs on 2-D points"


class AttentionSettings(ProbingSettings):
    """A readout that is a transformer over tokens."""

    width: PositiveInt = Field(description="The width of a token.")
    depth: PositiveInt = Field(2, description="The number of transformer blocks.")
    heads: PositiveInt = Field(8, description="The number of attention heads, which must divide `width`.")
    dropout: DropoutRate = Field(0.1, description="The dropout rate in the transformer blocks.")

    clip: PositiveFloat | None = 1.0


class HiddenLayerSettings(ProbingSettings):
    """A readout of hidden layers, which can be limited to some of them."""

    layers: tuple[int, ...] | None = Field(
        None,
        min_length=1,
        description="The hidden layers to read, counted from 0, or from -1 for the last. Null is all of "
        "them.",
    )


class TransformerZooSettings(AttentionSettings):
    """What the paper's two readouts of transformer zoos share."""

    families = ("transformer",)

    probes: ProbeCount = 256
    width: PositiveInt = 192
    heads: PositiveInt = 6

    epochs: PositiveInt | None = None
    steps: PositiveInt | None = 40_000
    probe_lr: PositiveFloat | None = 5e-4
    weight_decay: NonNegativeFloat = 1e-3
    loss: Loss = "standardised-mse"
