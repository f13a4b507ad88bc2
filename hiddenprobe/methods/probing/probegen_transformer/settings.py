from pydantic import Field, PositiveFloat, PositiveInt

from hiddenprobe.methods.probing.settings import TransformerZooSettings
from hiddenprobe.methods.settings import Defaults, SizedSettings


class ProbeGenTransformerSettings(TransformerZooSettings, SizedSettings):
    """ProbeGen as the paper ran it on transformer zoos: a token per probe's outputs."""

    model = "hiddenprobe.methods.probing.probegen_transformer.model:LogitTokens"
    symmetry = "all"
    paper_name = "ProbeGen"
    grows = ("inner", 8)
    small = Defaults(probes=32, width=48, inner=96, heads=4, dropout=0.0, lr=1e-3, epochs=30)

    inner: PositiveInt = Field(
        1632, description="The width of the blocks' feed-forward layers. It is what `match` grows."
    )

    lr: PositiveFloat = 5e-4
