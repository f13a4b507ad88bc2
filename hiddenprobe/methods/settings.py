"""What every method declares about itself. Defaults are the size "published"."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from hiddenprobe.core.settings import Settings
from hiddenprobe.methods.train_settings import Loss, TrainSettings
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.family import IMAGE_SHARE
from hiddenprobe.probes.fixed import MAX_PROBES
from hiddenprobe.zoo.properties import ZooProperties
from hiddenprobe.zoo.table import SplitSizes

Defaults = dict[str, object]  # settings that replace a class's defaults
GeneratorName = Literal["generated", "direct", "pyramid", "free", "fixed"]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]
ProbeCount = Annotated[int, Field(ge=1, le=MAX_PROBES)]


class MethodSettings(TrainSettings):
    """The base of every method's settings. `hiddenprobe list` shows a subclass's first docstring line."""

    model: ClassVar[str]  # "module:Class", imported only when the method runs
    families: ClassVar[tuple[str, ...] | None] = None  # those that it reads, or None for all
    paper_name: ClassVar[str | None] = None  # its row in the paper's tables
    source: ClassVar[str] = ""  # the paper that proposed it
    symmetry: ClassVar[str] = ""  # the changes of weights that leave its prediction as it is
    small: ClassVar[Defaults] = {}  # what the size "small" changes
    # Further changes to the defaults and to the small size, for each of `ZooProperties.kinds`.
    published_on: ClassVar[dict[str, Defaults]] = {}
    small_on: ClassVar[dict[str, Defaults]] = {}
    for_learning_probes: ClassVar[Defaults] = {}  # what changes in a fit of which only the probes are kept
    # Inherited settings that mean nothing to the method, and what a sweep tries in place of the paper's grid.
    ignored_fields: ClassVar[frozenset[str]] = frozenset()
    paper_grid: ClassVar[dict[str, list[Any]] | None] = None
    library: ClassVar[tuple[str, str] | None] = None  # an optional module that it needs, and its extra
    split_by_heads: ClassVar[str] = "width"  # the setting that `heads` must divide

    def unsupported_reason(self, zoo: ZooProperties) -> str | None:
        """Return a phrase that completes "the method cannot read", or None if it can read the zoo."""
        if self.families is None or zoo.family in self.families:
            return None
        return f"a zoo of the {zoo.family} family"

    def quoted_as(self) -> str | None:
        """Return the row of the paper's tables that these settings compare with, if any."""
        return self.paper_name

    def suited_to(self, sizes: SplitSizes) -> Defaults:
        """Return the settings that are decided once it is known how large the splits are."""
        return {}

    def cross_validates(self, sizes: SplitSizes) -> bool:
        """Return whether its model had better train on the validation rows too, and set `Model.held_out`."""
        return False

    def idle_fields(self) -> set[str]:
        """Return the settings that cannot change the predictor, given the others."""
        return set()

    def outcome(self) -> str | None:
        """Return a clause on what a fit chose, given the settings that it ended with."""
        return None

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        width, heads = getattr(self, self.split_by_heads, 0), getattr(self, "heads", 1)
        if width % heads:
            raise ValueError(f"{self.split_by_heads} ({width}) must be a multiple of heads ({heads}).")
        return self


class ProbingSettings(MethodSettings):
    """A method whose `model` is a readout of traces. It runs jointly with its probes, or on a cache."""

    source = "Sarangi et al., 2026"
    symmetry = "neuron order"
    on_grid: ClassVar[bool] = False  # whether it needs an even grid, and so neither learns nor reads a bank

    probes: ProbeCount = Field(128, description="The number of probes.")
    generator: GeneratorName = Field(
        "generated",
        description="How probes are learned: by ProbeGen's generator, directly, as image pyramids, or "
        "directly and `free` of any bounds. `fixed` probes are drawn at random, and not learned.",
    )
    bounded: bool = Field(True, description="Whether tanh bounds probes that are points. Images always are.")
    probe_size: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="The side of a CNN's probe images, if not that of its training images.",
    )
    image_share: float = Field(
        IMAGE_SHARE,
        ge=0,
        le=1,
        description="The fraction of an image transformer's probes that are images; the rest are tokens.",
    )
    probe_seed: NonNegativeInt | None = Field(
        None, description="The seed of the initial probes, in place of the fit's."
    )
    probe_lr: PositiveFloat | None = Field(
        None, description="The peak learning rate of the probes, or null for `lr`."
    )
    probe_min_lr: NonNegativeFloat | None = Field(
        None, description="The learning rate that the probes' schedule falls to, or null for `min_lr`."
    )

    def capture(self) -> Capture:
        """Return which hidden responses the readout is given."""
        return Capture(layers=())


class ReadoutSettings(ProbingSettings):
    """The base of the settings of a user's own readout. It reads each layer after its activation.

    A readout declares its own keys as pydantic fields of a nested class `Settings` that extends this one. It
    inherits every training and probing setting, and may give any of them another default.
    """

    generator: GeneratorName = "pyramid"
    probe_lr: PositiveFloat | None = 3e-2
    lr: PositiveFloat = 1e-3
    loss: Loss = "standardised-mse"

    def capture(self) -> Capture:
        return Capture()


class WeightSettings(MethodSettings):
    """The base of the settings of a user's own method that reads weights.

    The method declares its own keys as pydantic fields of a nested class `Settings` that extends this one. It
    inherits every training setting, and may give any of them another default.
    """

    lr: PositiveFloat = 1e-3
    loss: Loss = "standardised-mse"


# The settings that describe learned probes, and so mean nothing to a fit on cached traces.
JOINT_ONLY = frozenset(ProbingSettings.model_fields) - frozenset(MethodSettings.model_fields)


class Matched(Settings):
    """Another method, whose parameter count is a budget."""

    method: str
    settings: dict[str, Any]


class SizedSettings(ProbingSettings):
    """A method that can grow to a parameter count, as the paper's control does."""

    grows: ClassVar[tuple[str, int]]  # the setting that grows, and its step

    match: Annotated[int, Field(ge=1, le=10**8)] | str | Matched | None = Field(
        None,
        description="A parameter count, or a method of the experiment, that the model grows to fit within.",
    )
