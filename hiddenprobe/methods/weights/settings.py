"""Bases of the settings of several methods that read weights.

A method's defaults are the published ones for INRs, or for its only family. `published_on` holds those for
"cnn" and "transformer" zoos, and under "mixed" those for CNNs of mixed architectures. Of several bases,
the first gives the defaults.
"""

from typing import Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from hiddenprobe.methods.settings import Defaults, DropoutRate, MethodSettings
from hiddenprobe.methods.train_settings import Loss, Schedule
from hiddenprobe.networks.family import Family
from hiddenprobe.networks.registry import get_family
from hiddenprobe.zoo.properties import SCALE, SIGN, ZooProperties

Channels = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
# The families of the methods that are written for a chain of dense or convolutional layers.
LAYERED_FAMILIES: tuple[str, ...] = ("mlp", "cnn")

# What every small size trains with, and the settings that NFN's paper has for CNN zoos.
SMALL_TRAINING = Defaults(
    epochs=20, batch_size=32, lr=2e-3, schedule="cosine", warmup_steps=20, weight_decay=0.01, clip=1.0
)
NFN_ON_CNNS = Defaults(epochs=50, steps=None, batch_size=8, lr=1e-3, warmup_steps=0)


class WeightTrainingSettings(MethodSettings):
    """The training defaults that most of these methods start from."""

    epochs: PositiveInt | None = 50
    batch_size: PositiveInt = 8
    lr: PositiveFloat = 1e-3
    schedule: Schedule = "constant"
    loss: Loss = "bce"


class HeadNormSettings(WeightTrainingSettings):
    """A method whose head reads features that are pooled over many weights."""

    head_norm: bool = Field(
        False,
        description="Whether a BatchNorm comes before the head. It helps a short fit; not as published.",
    )


SMALL_WITH_HEAD_NORM = SMALL_TRAINING | Defaults(head_norm=True)


class PaddingSettings(MethodSettings):
    """A method that pads mixed architectures with zeros, which takes tensors that can be matched up."""

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        if reason := super().unsupported_reason(zoo):
            return reason
        # A family that keeps the default cannot match up the tensors of networks with different shapes.
        matches_tensors = type(get_family(zoo.family)).tensor_positions is not Family.tensor_positions
        return None if zoo.uniform or matches_tensors else "models of several shapes"


class UniformZooSettings(WeightTrainingSettings):
    """A method that is built for one set of tensor shapes."""

    families: ClassVar[tuple[str, ...]] = LAYERED_FAMILIES

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        return super().unsupported_reason(zoo) or (None if zoo.uniform else "a zoo of mixed architectures")


class ScaleSymmetrySettings(UniformZooSettings):
    """A method that needs each network's neurons all to allow a change of scale, or all one of sign."""

    symmetry = "neuron order, scale or sign"

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        if reason := super().unsupported_reason(zoo):
            return reason
        for activations in zoo.activations:
            if not (set(activations) <= SCALE or set(activations) <= SIGN):
                return (
                    f"networks with {' and '.join(activations)}, which allow no one change of scale or sign"
                )
        return None


class AugmentationSettings(WeightTrainingSettings):
    """A method that changes its training networks at random."""

    move_inputs: bool = Field(
        True, description="Whether training shifts, turns and zooms an INR's picture at random."
    )
    noise: NonNegativeFloat = Field(
        0.1, description="Noise on training networks' weights, in standard deviations of each tensor."
    )
    constant_inr_noise: bool = Field(
        True,
        description="Whether an INR's `noise` is one shift of a whole tensor, as in the authors' code. "
        "Otherwise, and on other networks, it is Gaussian.",
    )
    entry_dropout: DropoutRate = Field(
        0.01, description="The fraction of training networks' weights that are set to zero at random."
    )

    weight_decay: NonNegativeFloat = 5e-4
    amsgrad: bool = True


NO_AUGMENTATION = Defaults(move_inputs=False, noise=0.0, constant_inr_noise=False, entry_dropout=0.0)
ON_TRANSFORMERS = Defaults(epochs=100, batch_size=16, schedule="cosine", warmup_share=0.1, min_lr=1e-5)


class NfnTrainingSettings(UniformZooSettings):
    """The training defaults that NFN's paper has for INRs."""

    epochs: PositiveInt | None = None
    steps: PositiveInt | None = 200_000
    batch_size: PositiveInt = 32
    lr: PositiveFloat = 1e-4
    warmup_steps: NonNegativeInt = 10_000
