from typing import ClassVar

from pydantic import Field, PositiveInt

from hiddenprobe.methods.settings import Defaults
from hiddenprobe.methods.weights.settings import ON_TRANSFORMERS, WeightTrainingSettings


class StatNNSettings(WeightTrainingSettings):
    """StatNN: an MLP on seven statistics of each weight tensor.

    Features are standardised. INRs use the settings for CNN zoos.
    """

    model = "hiddenprobe.methods.weights.statnn.model:StatNN"
    paper_name = "StatNN"
    source = "Unterthiner et al., 2020"
    symmetry = "neuron order"
    published_on: ClassVar = {"transformer": ON_TRANSFORMERS | Defaults(width=256)}
    small = Defaults(width=128, batch_size=32)

    width: PositiveInt = Field(1000, description="The width of the hidden layers.")
