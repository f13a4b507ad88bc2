"""What every method declares about itself. Defaults are the size "published"."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from hiddenprobe.core.settings import Settings
from hiddenprobe.methods.train_settings import Loss, TrainSettings
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.family import IMAGE_SHARE
from hiddenprobe.probes.fixed import MAX_PROBES
from hiddenprobe.zoo.properties import ZooProperties

Small = dict[str, object]
Generator = Literal["generated", "direct", "pyramid"]
Dropout = Annotated[float, Field(ge=0, lt=1)]
ProbeCount = Annotated[int, Field(ge=1, le=MAX_PROBES)]


class MethodSettings(TrainSettings):
    """A subclass's first docstring line is shown by `list`."""

    model: ClassVar[str]  # "module:Class", imported only when the method runs
    families: ClassVar[tuple[str, ...] | None] = None  # those that it reads, or None for all
    paper_name: ClassVar[str | None] = None  # its row in the paper's tables
    source: ClassVar[str] = ""  # the paper that proposed it
    symmetry: ClassVar[str] = ""  # the changes of weights that leave its prediction as it is
    small: ClassVar[Small] = {}  # what the size "small" changes
    # Further changes to the defaults and to the small size, for each of `ZooProperties.kinds`.
    published_on: ClassVar[dict[str, Small]] = {}
    small_on: ClassVar[dict[str, Small]] = {}
    # Inherited settings that mean nothing to it, and its own stand-in for the paper's grid over those.
    ignored_fields: ClassVar[frozenset[str]] = frozenset()
    paper_grid: ClassVar[dict[str, list[Any]] | None] = None
    library: ClassVar[tuple[str, str] | None] = None  # an optional module that it needs, and its extra
    split_by_heads: ClassVar[str] = "width"

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        """What it cannot read about the zoo, if anything."""
        if self.families is None or zoo.family in self.families:
            return None
        return f"a zoo of the {zoo.family} family"

    def quoted_as(self) -> str | None:
        return self.paper_name

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        width, heads = getattr(self, self.split_by_heads, 0), getattr(self, "heads", 1)
        if width % heads:
            raise ValueError(f"{self.split_by_heads} ({width}) must be a multiple of heads ({heads}).")
        return self


class ProbingSettings(MethodSettings):
    """A method whose `model` is a readout of traces. It runs jointly with its probes, or on a cache."""

    source, symmetry = "Sarangi et al., 2026", "neuron order"
    on_grid: ClassVar[bool] = False  # whether it needs an even grid, and so neither learns nor reads a bank

    probes: ProbeCount = 128
    generator: Generator = "generated"
    # Whether tanh bounds probes that are points. Images always are.
    bounded: bool = True
    # The side of a CNN's probe images, if not that of its training images.
    probe_size: int | None = Field(None, ge=1, le=1024)
    # The share of a transformer's probes that are images, if it embeds any. The others are token sequences.
    image_share: float = Field(IMAGE_SHARE, ge=0, le=1)
    # Draws the first probes, in place of the fit's seed.
    probe_seed: NonNegativeInt | None = None
    # These default to the readout's own rates.
    probe_lr: PositiveFloat | None = None
    probe_min_lr: NonNegativeFloat | None = None

    def capture(self) -> Capture:
        return Capture(layers=())


class ReadoutSettings(ProbingSettings):
    """The base of the settings of a user's own readout. It reads each layer after its activation."""

    generator: Generator = "pyramid"
    probe_lr: PositiveFloat | None = 3e-2
    lr: PositiveFloat = 1e-3
    loss: Loss = "standardised-mse"

    def capture(self) -> Capture:
        return Capture()


# The settings that describe learned probes, and so mean nothing to a fit on cached traces.
JOINT_ONLY = frozenset(ProbingSettings.model_fields) - frozenset(MethodSettings.model_fields)


class Matched(Settings):
    """Another method, whose parameter count is a budget."""

    method: str
    settings: dict[str, Any]


class SizedSettings(ProbingSettings):
    """A method that can grow to a parameter count, as the paper's control does."""

    grows: ClassVar[tuple[str, int]]  # the setting that grows, and its step

    # A count, or the name of a method of the experiment. The size is the largest that stays within it.
    match: Annotated[int, Field(ge=1, le=10**8)] | str | Matched | None = None
