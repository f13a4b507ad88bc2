from typing import ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from hiddenprobe.methods.settings import Defaults, DropoutRate
from hiddenprobe.methods.weights.settings import SMALL_TRAINING, ScaleSymmetrySettings


class ScaleGmnSettings(ScaleSymmetrySettings):
    """ScaleGMN: message passing that respects a neuron's scale or sign.

    Each layer is normalised. A reversed edge carries the kernel k / |k|^2, which keeps the scale symmetry
    where the authors' code does not. Its message is capped at the norm of the receiving node's state.
    """

    model = "hiddenprobe.methods.weights.scalegmn.model:ScaleGmn"
    paper_name = "ScaleGMN"
    source = "Kalogeropoulos et al., 2024"
    backward: ClassVar[bool] = False
    published_on: ClassVar = {
        "cnn": Defaults(
            skips=False, edge_positions=False, batch_size=64, weight_decay=1e-3, loss="sigmoid-mse"
        )
    }
    small = SMALL_TRAINING | Defaults(
        width=16, inner=16, depth=3, dropout=0.0, symmetrised=False, full_readout=True, skips=True
    )

    width: PositiveInt = Field(128, description="The width of a node's or an edge's state.")
    inner: PositiveInt = Field(128, description="The hidden width of every MLP.")
    depth: PositiveInt = Field(4, description="The number of layers of message passing.")
    symmetrised: bool = Field(
        True,
        description="Whether an MLP on both signs removes a state's sign, rather than its absolute value.",
    )
    skips: bool = Field(True, description="Whether each layer has a skip connection.")
    edge_positions: bool = Field(True, description="Whether edges get a learned embedding of their position.")
    full_readout: bool = Field(
        False, description="Whether the head reads the hidden and the input nodes as well as the outputs."
    )
    dropout: DropoutRate = Field(0.2, description="The dropout rate between layers.")

    epochs: PositiveInt | None = 200
    batch_size: PositiveInt = 128
    weight_decay: NonNegativeFloat = 0.01
    warmup_steps: NonNegativeInt = 1000
    clip: PositiveFloat | None = 10.0


class ScaleGmnBSettings(ScaleGmnSettings):
    """ScaleGMN-B: ScaleGMN with messages along reversed edges too."""

    paper_name = "ScaleGMN-B"
    backward = True
    published_on: ClassVar = {
        "cnn": ScaleGmnSettings.published_on["cnn"] | Defaults(depth=5, skips=True, dropout=0.1, epochs=250)
    }
    small = ScaleGmnSettings.small | Defaults(depth=2)
