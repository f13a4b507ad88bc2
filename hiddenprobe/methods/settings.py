"""What every method declares about itself. Defaults are the size "published"."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from hiddenprobe.networks.architectures import FAMILIES
from hiddenprobe.networks.capture import Capture
from hiddenprobe.probes.fixed import MAX_PROBES
from hiddenprobe.training.settings import TrainSettings


class MethodSettings(TrainSettings):
    """A subclass's first docstring line is shown by `list`."""

    model: ClassVar[str]  # "module:Class", imported only when the method runs
    families: ClassVar[tuple[str, ...]] = tuple(FAMILIES)
    small: ClassVar[Mapping[str, object]] = {}  # what the size "small" changes


class ProbingSettings(MethodSettings):
    """A method whose `model` is a readout of traces. It runs jointly with its probes, or on a cache."""

    probes: int = Field(128, ge=1, le=MAX_PROBES)
    generator: Literal["generated", "direct"] = "generated"
    # These default to the readout's own rates.
    probe_lr: PositiveFloat | None = None
    probe_min_lr: NonNegativeFloat | None = None

    def capture(self) -> Capture:
        return Capture(layers=())


# The settings that describe learned probes, and so mean nothing to a fit on cached traces.
JOINT_ONLY = frozenset(ProbingSettings.model_fields) - frozenset(MethodSettings.model_fields)
