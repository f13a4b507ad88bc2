from typing import ClassVar

from pydantic import Field, PositiveInt

from hiddenprobe.methods.settings import Defaults
from hiddenprobe.methods.weights.settings import ON_TRANSFORMERS, SMALL_TRAINING, UniformZooSettings


class TransformerNfnSettings(UniformZooSettings):
    """Transformer-NFN: layers that respect the order and the bases of attention heads.

    Each tensor is normalised.
    """

    model = "hiddenprobe.methods.weights.transformer_nfn.model:TransformerNfn"
    paper_name = "Transformer-NFN"
    source = "Tran et al., 2025"
    families = ("transformer",)
    symmetry = "head order and bases, unit order"
    published_on: ClassVar = {"transformer": ON_TRANSFORMERS}
    small = SMALL_TRAINING | Defaults(channels=2, lr=1e-3, batch_size=16, warmup_share=0.0)

    channels: PositiveInt = Field(10, description="The channels of each block's equivariant layer.")
    width: PositiveInt = Field(10, description="The width of the invariant layers and of the MLPs.")


class TransformerNfnLargeSettings(TransformerNfnSettings):
    """Transformer-NFN at about the size of the paper's "large", whose settings are not published.

    Its settings are not published. `channels: 15, width: 15` matches it by size alone, within 1%.
    """

    paper_name = "Transformer-NFN large"
    small = TransformerNfnSettings.small | Defaults(channels=3)

    channels: PositiveInt = 15
    width: PositiveInt = 15


class TransformerNfnQuasiSettings(TransformerNfnSettings):
    """Transformer-NFN Quasi: Transformer-NFN with a learned matrix in each head.

    Built from a description of that code, which multiplies the output projection by the matrix and not by
    its inverse. Whether the paper's text means that is unconfirmed. A second matrix changes no output, and
    is left out with its 41,154 parameters.
    """

    model = "hiddenprobe.methods.weights.transformer_nfn.quasi:TransformerNfnQuasi"
    paper_name = "Transformer-NFN Quasi"
    source = "Fsoft-AIC/Quasi-NFN"
    symmetry = "unit order"
