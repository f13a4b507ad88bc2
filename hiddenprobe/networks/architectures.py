"""What a network's weights do not say. Each family lists its tensors in the order they are stored."""

from __future__ import annotations

import json
import math
from abc import abstractmethod
from functools import lru_cache
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from hiddenprobe.errors import InputError, unknown
from hiddenprobe.settings import Settings, parse

Shape = tuple[int, ...]
Activation = Literal["relu", "gelu", "sine", "tanh", "sigmoid", "leaky_relu", "none"]


class Architecture(Settings):
    family: str
    input_shape: tuple[PositiveInt, ...]
    outputs: PositiveInt

    @property
    @abstractmethod
    def widths(self) -> tuple[int, ...]:
        """Neurons or channels in each hidden layer."""

    @abstractmethod
    def tensors(self) -> dict[str, Shape]:
        """Every tensor's name and shape, in PyTorch's axis order."""

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.tensors().values())


class Conv(Settings):
    """A biased convolution. `residual` is an earlier layer whose output joins before the activation."""

    width: PositiveInt
    kernel: PositiveInt
    stride: PositiveInt = 1
    padding: NonNegativeInt = 0
    activation: Activation
    residual: NonNegativeInt | None = None


class Cnn(Architecture):
    """Convolutions, a mean over space, and a dense head. `input_shape` is (channels, height, width)."""

    family: Literal["cnn"] = "cnn"
    input_shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    layers: tuple[Conv, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_maps(self) -> Self:
        self.map_sizes(self.input_shape[1:])
        return self

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.width for layer in self.layers)

    def tensors(self) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {}
        inputs = self.input_shape[0]
        for depth, layer in enumerate(self.layers):
            shapes[f"layers.{depth}.weight"] = (layer.width, inputs, layer.kernel, layer.kernel)
            shapes[f"layers.{depth}.bias"] = (layer.width,)
            inputs = layer.width
        return shapes | {"head.weight": (self.outputs, inputs), "head.bias": (self.outputs,)}

    def map_sizes(self, size: Shape) -> list[Shape]:
        """Each layer's (height, width) for an input of that `size`."""
        sizes: list[Shape] = []
        for depth, layer in enumerate(self.layers):
            size = tuple((side + 2 * layer.padding - layer.kernel) // layer.stride + 1 for side in size)
            if min(size) < 1:
                raise InputError(f"the input is too small: nothing is left of it after layer {depth}.")
            if layer.residual is not None and (layer.residual >= depth or sizes[layer.residual] != size):
                raise InputError(f"layer {depth}'s residual must be an earlier layer with maps of its size.")
            sizes.append(size)
        return sizes


FAMILIES: dict[str, type[Architecture]] = {"cnn": Cnn}


@lru_cache(maxsize=2**16)
def parse_architecture(text: str) -> Architecture:
    """Read the JSON in a table's `architecture` column."""
    fields = json.loads(text)
    if fields.get("family") not in FAMILIES:
        raise InputError(unknown("network family", fields.get("family"), FAMILIES))
    return parse(FAMILIES[fields["family"]], fields, "architecture")
