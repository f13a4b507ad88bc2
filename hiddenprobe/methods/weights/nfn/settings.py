from typing import ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from hiddenprobe.methods.settings import Defaults, DropoutRate
from hiddenprobe.methods.weights.settings import (
    NFN_ON_CNNS,
    SMALL_WITH_HEAD_NORM,
    Channels,
    HeadNormSettings,
    NfnTrainingSettings,
)


class NfnSettings(NfnTrainingSettings, HeadNormSettings):
    """NFN with NP layers, which treat inputs and outputs as they do hidden neurons."""

    model = "hiddenprobe.methods.weights.nfn.model:Nfn"
    paper_name = "NFN-NP"
    source = "Zhou et al., 2023a"
    symmetry = "neuron order"
    hidden_only: ClassVar[bool] = False
    published_on: ClassVar = {
        "cnn": NFN_ON_CNNS
        | Defaults(channels=(16, 16, 5), waves=0, dropout=0.0, standardise=True, positions="learned")
    }
    small = SMALL_WITH_HEAD_NORM | Defaults(
        channels=(16, 16, 16), waves=0, width=128, dropout=0.0, standardise=True
    )
    small_on: ClassVar = {"cnn": Defaults(channels=(8, 8, 4))}

    channels: Channels = Field((512, 512, 512), description="The channels of each equivariant layer.")
    waves: NonNegativeInt = Field(
        128, description="The number of frequencies in each weight's Fourier features, or 0 for none."
    )
    wave_scale: PositiveFloat = Field(
        10, description="The standard deviation of the Fourier features' frequencies."
    )
    width: PositiveInt = Field(1000, description="The width of the head's hidden layers.")
    dropout: DropoutRate = Field(0.5, description="The dropout rate in the head.")
    standardise: bool = Field(False, description="Whether each tensor is standardised by the train split.")
    positions: Literal["waves", "learned"] = Field(
        "waves",
        description="How NP layers tell inputs and outputs apart: by sinusoidal codes, or learned ones.",
    )


class HnpSettings(NfnSettings):
    """NFN with HNP layers, in which only hidden neurons have no order.

    The NFN of 68.8M parameters that the HiddenProbe paper times is `nfn-hnp`.
    """

    paper_name = "NFN-HNP"
    hidden_only = True
    published_on: ClassVar = {"cnn": NfnSettings.published_on["cnn"] | Defaults(standardise=False)}
