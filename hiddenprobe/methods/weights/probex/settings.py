from pydantic import Field, NonNegativeFloat, PositiveInt

from hiddenprobe.methods.settings import Defaults
from hiddenprobe.methods.train_settings import Schedule
from hiddenprobe.methods.weights.settings import SMALL_TRAINING, PaddingSettings


class ProbeXSettings(PaddingSettings):
    """ProbeX: learned vectors probe one weight matrix.

    It reads the last matrix, unless `layer` names another. Sweep `layer` to find the best.
    """

    model = "hiddenprobe.methods.weights.probex.model:ProbeX"
    source = "Horwitz et al., 2025"
    symmetry = "none"
    small = SMALL_TRAINING | Defaults(vectors=16, projection=16, width=32)

    layer: int = Field(
        -1,
        description="Which tensor of two axes or more to probe: from 0, or from -1 for the last. With a "
        "base, only those that all the fine-tunes changed are counted.",
    )
    vectors: PositiveInt = Field(128, description="The number of probing vectors.")
    projection: PositiveInt = Field(128, description="The size that each vector's response is projected to.")
    width: PositiveInt = Field(512, description="The width of the encoding that the head reads.")

    batch_size: PositiveInt = 128
    weight_decay: NonNegativeFloat = 1e-5
    schedule: Schedule = "constant"


class MvProbeSettings(ProbeXSettings):
    """MVProbe: ProbeX on a matrix, its transpose and both Gram matrices.

    As for `probex`.
    """

    model = "hiddenprobe.methods.weights.probex.model:MvProbe"
    source = "Heo et al., 2026"
