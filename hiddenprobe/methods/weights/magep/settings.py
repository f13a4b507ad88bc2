from typing import ClassVar

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from hiddenprobe.methods.settings import Defaults, DropoutRate
from hiddenprobe.methods.weights.settings import (
    NFN_ON_CNNS,
    SMALL_TRAINING,
    NfnTrainingSettings,
    ScaleSymmetrySettings,
)


class MagepSettings(NfnTrainingSettings, ScaleSymmetrySettings):
    """MAGEP-NFN: Monomial-NFN's layers, on products of the weights too.

    As for `monomial-nfn`. On CNNs it has the INR sizes and no Fourier features, and its first layer turns a
    kernel's positions into channels. `asinh` is applied before the readout.
    """

    model = "hiddenprobe.methods.weights.magep.model:Magep"
    paper_name = "MAGEP-NFN"
    source = "Vo et al., 2025"
    symmetry = "neuron order; without Fourier features, scale or sign"
    published_on: ClassVar = {"cnn": NFN_ON_CNNS | Defaults(waves=0)}
    small = SMALL_TRAINING | Defaults(channels=8, depth=1, waves=0, width=128, dropout=0.0)

    channels: PositiveInt = Field(64, description="The channels of each weight.")
    depth: NonNegativeInt = Field(
        3, description="The number of equivariant layers on products of the weights."
    )
    waves: NonNegativeInt = Field(
        128, description="The number of frequencies in each weight's Fourier features, or 0 for none."
    )
    wave_scale: PositiveFloat = Field(
        3, description="The standard deviation of the Fourier features' frequencies."
    )
    width: PositiveInt = Field(1000, description="The width of the invariant layer and of the head.")
    dropout: DropoutRate = Field(0.1, description="The dropout rate between layers and in the head.")

    warmup_steps: NonNegativeInt = 20_000
