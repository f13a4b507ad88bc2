from typing import ClassVar

from pydantic import Field, PositiveInt

from hiddenprobe.methods.settings import Defaults
from hiddenprobe.methods.weights.settings import (
    ON_TRANSFORMERS,
    SMALL_TRAINING,
    PaddingSettings,
    WeightTrainingSettings,
)


class FlatSettings(WeightTrainingSettings, PaddingSettings):
    """An MLP on all the weights, end to end.

    On INRs it is the DWSNets authors' version. On CNNs it has two layers of 1000. Mixed zoos are padded
    with zeros.
    """

    model = "hiddenprobe.methods.weights.flat.model:Flat"
    paper_name = "MLP"
    source = "Navon et al., 2023"
    symmetry = "none"
    published_on: ClassVar = {
        "mlp": Defaults(
            width=32, depth=5, batch_norm=True, epochs=100, batch_size=512, lr=5e-3, weight_decay=5e-4
        ),
        "transformer": ON_TRANSFORMERS | Defaults(width=50),
    }
    small = SMALL_TRAINING | Defaults(width=32, depth=2, lr=1e-3)

    width: PositiveInt = Field(1000, description="The width of the hidden layers.")
    depth: PositiveInt = Field(
        2, description="The number of hidden layers. On transformers each branch has a fixed depth instead."
    )
    batch_norm: bool = Field(
        False, description="Whether every hidden layer but the first has a BatchNorm. Not on transformers."
    )
