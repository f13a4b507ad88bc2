"""The structure of a user's own `nn.Module`."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from hiddenprobe.core.settings import Settings
from hiddenprobe.networks.architecture import Architecture, Shape


class HookPoint(Settings):
    """One call of a layer whose output is a hidden response, and the axes of that output."""

    layer: str
    call: NonNegativeInt  # how often the layer has already run in this forward pass
    width: PositiveInt
    probe_axis: NonNegativeInt
    channel_axis: NonNegativeInt


class ModuleArchitecture(Architecture):
    """A user's own `nn.Module`, which `factory` makes from the keyword `arguments` (as JSON)."""

    family: Literal["module"] = "module"
    factory: str
    arguments: str
    state: tuple[tuple[str, Shape], ...]
    taps: tuple[HookPoint, ...] = Field(min_length=1)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(point.width for point in self.taps)

    def tensors(self) -> dict[str, Shape]:
        return dict(self.state)
