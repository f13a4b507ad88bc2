from typing import ClassVar, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from hiddenprobe.methods.settings import Defaults, DropoutRate
from hiddenprobe.methods.weights.settings import NFN_ON_CNNS, SMALL_TRAINING, NfnTrainingSettings


class NftSettings(NfnTrainingSettings):
    """NFT: attention among the rows and columns of the weights.

    Its two training stages share one learning rate, weight decay and batch size. On CNNs it has the INR
    sizes and a linear head, and trains in one stage.
    """

    model = "hiddenprobe.methods.weights.nft.model:Nft"
    paper_name = "NFT"
    source = "Zhou et al., 2023b"
    symmetry = "neuron order"
    published_on: ClassVar = {"cnn": NFN_ON_CNNS | Defaults(lr=1e-4, weight_decay=0.01)}
    small = SMALL_TRAINING | Defaults(
        width=16, depth=1, heads=2, wave_scale=0.2, standardise=True, dropout=0.0,
        pretraining=0.6, side=12, classifier_width=64, classifier_depth=1,
    )  # fmt: skip

    width: int = Field(
        256,
        ge=2,
        multiple_of=2,
        description="The channels of each weight, which start as its Fourier features.",
    )
    depth: PositiveInt = Field(6, description="The number of the encoder's blocks.")
    heads: PositiveInt = Field(
        4, description="The number of attention heads, which must divide `width` and `classifier_width`."
    )
    wave_scale: PositiveFloat = Field(
        3, description="The standard deviation of the Fourier features' frequencies."
    )
    standardise: bool = Field(False, description="Whether each tensor is standardised by the train split.")
    dropout: DropoutRate = Field(0.1, description="The dropout rate in the encoder and the classifier.")
    pretraining: float = Field(
        0.7,
        ge=0,
        lt=1,
        description="The fraction of steps that teach the encoder to redraw INRs. At 0 the head is linear.",
    )
    side: PositiveInt = Field(28, description="The side of the pictures that pretraining redraws.")
    classifier_width: PositiveInt = Field(
        512, description="The width of the transformer that reads a pretrained encoder's latents."
    )
    classifier_depth: PositiveInt = Field(12, description="The number of that transformer's blocks.")

    steps: PositiveInt | None = 286_000
    batch_size: PositiveInt = 64
    weight_decay: NonNegativeFloat = 0.01

    @model_validator(mode="after")
    def _heads_divide_the_classifier(self) -> Self:
        if self.classifier_width % self.heads:
            raise ValueError(f"classifier_width must be a multiple of heads ({self.heads}).")
        return self
