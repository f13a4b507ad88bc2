"""Settings of the zoos that are trained here."""

from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from hiddenprobe.core.settings import UserPath
from hiddenprobe.networks.architecture import Activation
from hiddenprobe.zoo.properties import ZooProperties
from hiddenprobe.zoo.settings import ZooSettings


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"give the range as [lowest, highest], not {list(bounds)}.")
    return bounds


IntRange = Annotated[tuple[PositiveInt, PositiveInt], AfterValidator(_ordered)]
FloatRange = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_ordered)]


class BuildSettings(ZooSettings):
    recipe: ClassVar[str]  # the module that trains the runs
    together: ClassVar[int]  # runs that are trained as one piece of work
    by_class: ClassVar[bool] = False  # whether a label is the image's class
    least_side: ClassVar[int] = 1

    # A folder of IDX files, or an .npz. The default is scikit-learn's digits.
    data: UserPath | None = None
    image_size: int | None = Field(None, ge=1, le=256)
    runs: int = Field(240, ge=3, le=10**7)
    steps: PositiveInt = 120
    seed: NonNegativeInt = 0
    val_share: float = Field(0.15, gt=0, lt=1)
    test_share: float = Field(0.2, gt=0, lt=1)

    @model_validator(mode="after")
    def _leave_runs_to_train(self) -> Self:
        if sum(self.held_out()) >= self.runs:
            raise ValueError("val_share and test_share leave no runs to train on.")
        return self

    def held_out(self) -> tuple[int, int]:
        """How many runs are for validation, and how many for test."""
        return max(1, round(self.val_share * self.runs)), max(1, round(self.test_share * self.runs))

    def split_of(self, run: int) -> str:
        """Runs are independent draws, so consecutive ranges of them are a random split."""
        val, test = self.held_out()
        return "test" if run < test else "val" if run < test + val else "train"

    def generator(self, run: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, run])


class WildParkBuild(BuildSettings):
    """CNNs of mixed depth, width, kernel, activation and residuals, labelled by test accuracy."""

    family = "cnn"
    recipe = "hiddenprobe.zoo.builders.wild_park"
    together = 1

    checkpoints: PositiveInt = 4
    batch_size: PositiveInt = 32
    lr: FloatRange = (1e-2, 4e-2)
    depth: IntRange = (2, 4)
    widths: tuple[PositiveInt, ...] = Field((4, 8, 12, 16), min_length=1)
    kernels: tuple[PositiveInt, ...] = Field((3, 5), min_length=1)
    activations: tuple[Activation, ...] = Field(
        ("relu", "gelu", "tanh", "sigmoid", "leaky_relu"), min_length=1
    )

    @model_validator(mode="after")
    def _check_recipe(self) -> Self:
        if self.checkpoints > self.steps:
            raise ValueError(f"{self.checkpoints} checkpoints need at least as many steps, not {self.steps}.")
        if any(kernel % 2 == 0 for kernel in self.kernels):
            raise ValueError("kernels must be odd, so that residuals join maps of one size.")
        return self

    def properties(self) -> ZooProperties:
        uniform = all(len(set(choices)) == 1 for choices in (self.depth, self.widths, self.kernels))
        activations = (tuple(sorted(set(self.activations))),)
        return ZooProperties(
            family=self.family, uniform=uniform, depth=self.depth[0], activations=activations
        )


class InrBuild(BuildSettings):
    """SIRENs, each fitted to one image and labelled by its class."""

    family = "mlp"
    recipe = "hiddenprobe.zoo.builders.inrs"
    together = 64
    by_class = True

    runs: int = Field(1400, ge=3, le=10**7)
    pixels: PositiveInt = 196  # at most, in each step
    lr: PositiveFloat = 5e-3
    psnr: NonNegativeFloat = 0  # in dB; a fit below it starts again with more steps


class SmallCnnBuild(BuildSettings):
    """The Small CNN Zoo's network under random training settings, labelled by test accuracy."""

    family = "cnn"
    recipe = "hiddenprobe.zoo.builders.small_cnns"
    together = 16
    least_side = 15  # three unpadded convolutions of stride 2 leave nothing of less

    batch_size: PositiveInt = 32
    lr: FloatRange = (5e-4, 5e-2)


class TransformerBuild(BuildSettings):
    """The Small Transformer Zoo's network under random training settings, labelled by test accuracy."""

    family = "transformer"
    recipe = "hiddenprobe.zoo.builders.transformers"
    together = 16

    batch_size: PositiveInt = 32
    lr: FloatRange = (3e-4, 3e-2)
    patch: PositiveInt = 4
