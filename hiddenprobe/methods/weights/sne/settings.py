from pydantic import Field, PositiveFloat, PositiveInt

from hiddenprobe.methods.settings import Defaults
from hiddenprobe.methods.weights.settings import SMALL_WITH_HEAD_NORM, HeadNormSettings, UniformZooSettings


class SneSettings(UniformZooSettings, HeadNormSettings):
    """SNE-style: attention over chunks of weights, then over chunks, then over layers.

    Only SNE-style: the outline is from third parties' summaries, and every size is chosen here. It has no
    penalty on reordered copies, whose use in the published rows is unconfirmed.
    """

    model = "hiddenprobe.methods.weights.sne.model:Sne"
    paper_name = "SNE"
    source = "arXiv:2305.16625"
    small = SMALL_WITH_HEAD_NORM | Defaults(width=16, depth=1, heads=2)

    chunk: int = Field(32, ge=1, le=1024, description="The number of weights in a chunk.")
    width: PositiveInt = Field(128, description="The width of a token at every level.")
    depth: PositiveInt = Field(2, description="The attention blocks at each of the three levels.")
    heads: PositiveInt = Field(4, description="The number of attention heads, which must divide `width`.")

    batch_size: PositiveInt = 64
    lr: PositiveFloat = 1e-4
