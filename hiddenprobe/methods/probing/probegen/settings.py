from pydantic import Field, PositiveInt

from hiddenprobe.methods.settings import Defaults, GeneratorName, SizedSettings


class ProbeGenSettings(SizedSettings):
    """ProbeGen: an MLP on the outputs alone."""

    model = "hiddenprobe.methods.probing.probegen.model:ProbeGen"
    source = "Kahana et al., 2025"
    symmetry = "all"
    paper_name = "ProbeGen"
    grows = ("width", 1)
    small = Defaults(probes=32, width=128)

    width: PositiveInt = Field(
        256, description="The width of the MLP's hidden layers. It is what `match` grows."
    )
    per_probe: PositiveInt | None = Field(
        None,
        description="How many numbers each probe's outputs are first mapped to, as in the paper's rerun.",
    )
    bounded: bool = False


class VanillaSettings(ProbeGenSettings):
    """Vanilla probing: ProbeGen with the probes themselves as parameters."""

    paper_name = "Vanilla Probing (128 probes)"

    generator: GeneratorName = "direct"
