from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from hiddenprobe.methods.settings import Defaults
from hiddenprobe.methods.weights.settings import (
    NO_AUGMENTATION,
    SMALL_TRAINING,
    AugmentationSettings,
    UniformZooSettings,
)
from hiddenprobe.zoo.properties import ZooProperties


class DwsSettings(AugmentationSettings, UniformZooSettings):
    """DWSNets: equivariant maps between every pair of an MLP's tensors.

    At the published size it starts from the authors' initial draw, and standardises each weight by itself
    as they do.
    """

    model = "hiddenprobe.methods.weights.dws.model:Dws"
    paper_name = "DWS"
    source = "Navon et al., 2023"
    symmetry = "neuron order"
    families = ("mlp",)
    small = (
        SMALL_TRAINING
        | NO_AUGMENTATION
        | Defaults(width=16, depth=3, heads=2, lr=5e-3, xavier_init=False, per_entry=False)
    )

    width: PositiveInt = Field(32, description="The channels of each weight.")
    depth: PositiveInt = Field(5, description="The number of equivariant layers.")
    heads: PositiveInt = Field(
        8, description="The attention heads of every layer but the last, which must divide `width`."
    )
    set_layer: Literal["attention", "linear"] = Field(
        "attention", description="How the neurons of a layer exchange information."
    )
    xavier_init: bool = Field(
        True,
        description="Whether the equivariant layers start as the authors' do, from Xavier's normal draw "
        "times sqrt(2 inputs / outputs) and biases near zero. Otherwise they start as PyTorch's do.",
    )
    per_entry: bool = Field(
        True,
        description="Whether each weight is standardised by its own mean and deviation over the zoo, as in "
        "the authors' code. Otherwise a tensor shares them, and the order of neurons does not matter at all.",
    )

    epochs: PositiveInt | None = 100
    batch_size: PositiveInt = 512
    lr: PositiveFloat = 5e-3

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        return super().unsupported_reason(zoo) or (None if zoo.depth > 1 else "networks of one hidden layer")
