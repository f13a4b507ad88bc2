"""The structure of a user's own `nn.Module`."""

from typing import Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from hiddenprobe.core.settings import Settings
from hiddenprobe.networks.architecture import Architecture, Shape

Encoding = Literal["complex", "integer", "infinite"]
PLANES = {"complex": 2, "integer": 3, "infinite": 2}  # the float32 numbers that hold one entry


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
    # The tensors that float32 cannot hold as they are, and how each is stored.
    encodings: tuple[tuple[str, Encoding], ...] = ()
    # Which rules chose the default layers and their channel axes. A predictor keeps those that it learned on.
    tap_rules: Literal[1, 2] = 2
    vocabulary: PositiveInt | None = None  # if the inputs are integers: the number that they lie below

    @property
    def import_path(self) -> str:
        return self.factory

    @property
    def input_encoding(self) -> int | None:
        return self.vocabulary

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(point.width for point in self.taps)

    @property
    def layer_names(self) -> tuple[str, ...]:
        return tuple(point.layer for point in self.taps)

    def tensors(self) -> dict[str, Shape]:
        planes = {name: (PLANES[encoding],) for name, encoding in self.encodings}
        return {name: shape + planes.get(name, ()) for name, shape in self.state}
