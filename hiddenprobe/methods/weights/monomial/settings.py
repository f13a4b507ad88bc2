from typing import ClassVar

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from hiddenprobe.methods.settings import Defaults, DropoutRate
from hiddenprobe.methods.weights.settings import (
    NFN_ON_CNNS,
    SMALL_WITH_HEAD_NORM,
    Channels,
    HeadNormSettings,
    NfnTrainingSettings,
    ScaleSymmetrySettings,
)


class MonomialSettings(NfnTrainingSettings, ScaleSymmetrySettings, HeadNormSettings):
    """Monomial-NFN: linear layers that respect a neuron's scale or sign.

    Each layer is normalised. A zoo with both ReLU and tanh networks gets a branch for each.
    """

    model = "hiddenprobe.methods.weights.monomial.model:Monomial"
    paper_name = "Monomial-NFN"
    source = "Tran et al., 2024"
    published_on: ClassVar = {"cnn": NFN_ON_CNNS}
    small = SMALL_WITH_HEAD_NORM | Defaults(
        channels=(8, 8, 5), width=128, np_channels=(16, 16, 16), np_width=128
    )

    channels: Channels = Field((16, 16, 5), description="The channels of each equivariant layer.")
    width: PositiveInt = Field(200, description="The width of the head's hidden layers.")
    np_channels: Channels = Field(
        (256, 256, 256),
        description="For sine networks, the channels of each layer of the NP network that replaces the head.",
    )
    np_width: PositiveInt = Field(1000, description="The width of that NP network's own head.")


class MonomialQuasiSettings(MonomialSettings):
    """Monomial-NFN Quasi: Monomial-NFN with a learned rescaling of each neuron.

    Built from a description of that code. The factors belong to neuron positions, so it is exactly
    invariant only where they are 1. On INRs it has the MNIST sizes, without dropout on channels. The
    paper's row is 0.2M to 0.5M parameters above the base model, which these factors cannot explain. The
    published CNN figure is for ReLU networks alone.
    """

    model = "hiddenprobe.methods.weights.monomial.quasi:MonomialQuasi"
    paper_name = "Monomial-NFN Quasi"
    source = "Fsoft-AIC/Quasi-NFN"
    symmetry = "approximate"
    published_on: ClassVar = {"cnn": NFN_ON_CNNS, "inr": Defaults(channels=(64, 64, 1))}
    small = MonomialSettings.small | Defaults(waves=0, dropout=0.0)

    waves: NonNegativeInt = Field(
        128,
        description="For sine networks, the frequencies in each weight's Fourier features, or 0 for none.",
    )
    wave_scale: PositiveFloat = Field(3, description="The standard deviation of those frequencies.")
    dropout: DropoutRate = Field(0.1, description="For sine networks, the dropout rate in the head.")
