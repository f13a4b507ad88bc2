from typing import ClassVar

from pydantic import Field, PositiveFloat, PositiveInt

from hiddenprobe.methods.settings import Defaults, DropoutRate
from hiddenprobe.methods.weights.settings import LAYERED_FAMILIES, SMALL_WITH_HEAD_NORM, HeadNormSettings


class DngSettings(HeadNormSettings):
    """DNG-Encoder: a recurrent sweep over the graph of neurons, from inputs to outputs.

    On INRs it has the sizes for the grayscale zoos. A residual connection is an edge of the layer that it
    leads to.
    """

    model = "hiddenprobe.methods.weights.dng.model:Dng"
    paper_name = "DNG-Encoder"
    source = "Wu et al., 2026"
    symmetry = "neuron order"
    families = LAYERED_FAMILIES
    published_on: ClassVar = {
        "mixed": Defaults(waves=64, width=64, head_channels=16, head_width=256, dropout=0.2)
        | Defaults(epochs=50, weight_decay=5e-4, clip=10.0)
    }
    small = SMALL_WITH_HEAD_NORM | Defaults(
        waves=4, wave_scale=0.1, standardise=True, width=32, head_channels=4, head_width=64, dropout=0.0
    )

    waves: PositiveInt = Field(
        128, description="The number of frequencies in the Fourier features of each weight and bias."
    )
    wave_scale: PositiveFloat = Field(
        1, description="The standard deviation of the Fourier features' frequencies."
    )
    standardise: bool = Field(
        False, description="Whether each layer's weights and biases are standardised by the train split."
    )
    width: PositiveInt = Field(128, description="The width of a node's state.")
    head_channels: PositiveInt = Field(
        32, description="The channels of the message for each position of a kernel."
    )
    head_width: PositiveInt = Field(1024, description="The width of the head's hidden layers.")
    dropout: DropoutRate = Field(0.0, description="The dropout rate in the head.")

    epochs: PositiveInt | None = 200
    batch_size: PositiveInt = 128
