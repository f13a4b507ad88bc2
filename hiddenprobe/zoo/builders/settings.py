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


def _check_order(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError(f"give the range as [lowest, highest], not {list(bounds)}.")
    return bounds


IntRange = Annotated[tuple[PositiveInt, PositiveInt], AfterValidator(_check_order)]
FloatRange = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_check_order)]


class BuildSettings(ZooSettings):
    """The keys that every zoo trained here takes."""

    recipe: ClassVar[str]  # the module that trains the runs
    runs_per_batch: ClassVar[int]  # how many runs are trained as one batch on a CPU
    uses_gpu: ClassVar[bool] = True  # false where runs differ in shape, and so cannot be batched
    labelled_by_class: ClassVar[bool] = False  # whether a label is the image's class
    min_image_size: ClassVar[int] = 1  # smaller images are enlarged to this many pixels a side

    data: UserPath | None = Field(
        None,
        description="A folder of four IDX files named as MNIST's are, or an `.npz` with `x_train`, "
        "`y_train`, `x_test` and `y_test`; up to 1 GiB. The default is scikit-learn's digits.",
    )
    image_size: int | None = Field(
        None,
        ge=1,
        le=256,
        description="The side that images are resized to. By default the data's; at least 15 for small CNNs.",
    )
    runs: int = Field(240, ge=3, le=10**7, description="The number of training runs.")
    steps: PositiveInt = Field(120, description="The training steps of each run.")
    seed: NonNegativeInt = Field(0, description="The seed of the whole zoo.")
    val_share: float = Field(0.15, gt=0, lt=1, description="The fraction of the runs kept for validation.")
    test_share: float = Field(0.2, gt=0, lt=1, description="The fraction of the runs kept for testing.")

    @model_validator(mode="after")
    def _leave_runs_to_train(self) -> Self:
        if sum(self.held_out()) >= self.runs:
            raise ValueError("val_share and test_share leave no runs to train on.")
        return self

    def held_out(self) -> tuple[int, int]:
        """Return how many runs are for validation, and how many for testing."""
        return max(1, round(self.val_share * self.runs)), max(1, round(self.test_share * self.runs))

    def split_of(self, run: int) -> str:
        """Return the run's split. Runs are independent draws, so consecutive ranges are a random split."""
        val, test = self.held_out()
        return "test" if run < test else "val" if run < test + val else "train"

    def generator(self, run: int) -> np.random.Generator:
        """Return the source of all that is random in one run."""
        return np.random.default_rng([self.seed, run])


class WildParkBuild(BuildSettings):
    """CNNs of mixed depth, width, kernel, activation and residuals, labelled by test accuracy."""

    family = "cnn"
    recipe = "hiddenprobe.zoo.builders.wild_park"
    runs_per_batch = 1
    uses_gpu = False

    checkpoints: PositiveInt = Field(
        4, description="The networks saved from each run, spread over its steps."
    )
    batch_size: PositiveInt = Field(32, description="The images in each training step.")
    lr: FloatRange = Field((1e-2, 4e-2), description="The range of learning rates, drawn log-uniformly.")
    depth: IntRange = Field((2, 4), description="The fewest and the most convolutions in a network.")
    widths: tuple[PositiveInt, ...] = Field(
        (4, 8, 12, 16), min_length=1, description="The channel counts that each layer draws from."
    )
    kernels: tuple[PositiveInt, ...] = Field(
        (3, 5), min_length=1, description="The odd kernel sizes that each layer draws from."
    )
    activations: tuple[Activation, ...] = Field(
        ("relu", "gelu", "tanh", "sigmoid", "leaky_relu"),
        min_length=1,
        description="The activations that each layer draws from.",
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
    runs_per_batch = 64
    labelled_by_class = True

    runs: int = Field(1400, ge=3, le=10**7, description="The number of images, each with its own SIREN.")
    pixels: PositiveInt = Field(196, description="The most pixels in each training step.")
    lr: PositiveFloat = Field(5e-3, description="The peak learning rate.")
    psnr: NonNegativeFloat = Field(
        0, description="A fit below this many dB starts again with twice the steps, and then four times."
    )


class ClassifierBuild(BuildSettings):
    """The keys of a zoo whose classifiers have one shape."""

    shared_init: bool = Field(
        True,
        description="Whether all runs start from one draw of random numbers, as in the published zoo. "
        "Each still scales it in its own way.",
    )

    def initial_generator(self, run_generator: np.random.Generator) -> np.random.Generator:
        """Return the source of a run's initial weights."""
        return np.random.default_rng([self.seed, 0, 2]) if self.shared_init else run_generator


class SmallCnnBuild(ClassifierBuild):
    """The Small CNN Zoo's network under random training settings, labelled by test accuracy."""

    family = "cnn"
    recipe = "hiddenprobe.zoo.builders.small_cnns"
    runs_per_batch = 16
    min_image_size = 15  # three unpadded convolutions of stride 2 leave nothing of less

    batch_size: PositiveInt = Field(32, description="The images in each training step.")
    lr: FloatRange = Field((5e-4, 5e-2), description="The range of learning rates, drawn log-uniformly.")


class TransformerBuild(ClassifierBuild):
    """The Small Transformer Zoo's network under random training settings, labelled by test accuracy."""

    family = "transformer"
    recipe = "hiddenprobe.zoo.builders.transformers"
    runs_per_batch = 16

    batch_size: PositiveInt = Field(32, description="The images in each training step.")
    lr: FloatRange = Field((3e-4, 3e-2), description="The range of learning rates, drawn log-uniformly.")
    patch: PositiveInt = Field(4, description="The side of an image patch, in pixels.")
