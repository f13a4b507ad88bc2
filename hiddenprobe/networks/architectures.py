"""What a network's weights do not say. Each family lists its tensors in the order they are stored."""

from __future__ import annotations

import json
import math
from abc import abstractmethod
from functools import lru_cache
from itertools import pairwise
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

    def as_probegen_runs_it(self) -> Self:
        """The function that ProbeGen's code makes of these weights, where that is not the trained one."""
        return self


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
        return shapes | dict(_affine("head", inputs, self.outputs))

    def as_probegen_runs_it(self) -> Self:
        """It never adds a residual, and pads the Small CNN Zoo's unpadded convolutions by one."""
        layers = (
            each.model_copy(update={"residual": None, "padding": each.padding or 1}) for each in self.layers
        )
        return self.model_copy(update={"layers": tuple(layers)})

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


class Dense(Settings):
    width: PositiveInt
    activation: Activation


class Mlp(Architecture):
    """Dense layers and a dense head. A sine layer computes sin(frequency (W x + b))."""

    family: Literal["mlp"] = "mlp"
    input_shape: tuple[PositiveInt]
    layers: tuple[Dense, ...] = Field(min_length=1)
    frequency: float = 1.0
    output_shift: float = 0.0

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.width for layer in self.layers)

    def tensors(self) -> dict[str, Shape]:
        names = [*(f"layers.{depth}" for depth in range(len(self.layers))), "head"]
        sides = pairwise([*self.input_shape, *self.widths, self.outputs])
        return {
            key: shape for name, pair in zip(names, sides, strict=True) for key, shape in _affine(name, *pair)
        }


class Transformer(Architecture):
    """The Small Transformer Zoo's encoder: normalised blocks with no residuals, a mean, and a two-layer head.

    With `patch` it embeds (channels, height, width) images; without, `input_shape` is (tokens, width).
    """

    family: Literal["transformer"] = "transformer"
    patch: PositiveInt | None = None
    width: PositiveInt = 32
    heads: PositiveInt = 2
    inner: PositiveInt = 64
    blocks: PositiveInt = 2

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads}).")
        if self.patch and (
            len(self.input_shape) != 3 or any(side % self.patch for side in self.input_shape[1:])
        ):
            raise ValueError(
                f"patches of {self.patch} pixels do not tile an input of shape {self.input_shape}."
            )
        if not self.patch and self.input_shape[1:] != (self.width,):
            raise ValueError(f"without patches, input_shape must be (tokens, {self.width}).")
        return self

    @property
    def widths(self) -> tuple[int, ...]:
        """Its hidden responses are each block's output, and then the final normalised states."""
        return (self.width,) * (self.blocks + 1)

    def tensors(self) -> dict[str, Shape]:
        width, shapes = self.width, dict[str, Shape]()
        if self.patch:
            shapes["embedding.weight"] = (width, self.input_shape[0], self.patch, self.patch)
            shapes["embedding.bias"] = (width,)
            shapes["embedding.position"] = (math.prod(self.input_shape[1:]) // self.patch**2, width)
        for block in range(self.blocks):
            shapes |= {f"blocks.{block}.{name}": (width, width) for name in ("query", "key", "value", "mix")}
            shapes |= _affine(f"blocks.{block}.fc1", width, self.inner)
            shapes |= _affine(f"blocks.{block}.fc2", self.inner, width)
        return shapes | dict(_affine("head.fc1", width, width) + _affine("head.fc2", width, self.outputs))


class Tap(Settings):
    """One call of a layer whose output is a hidden response, and the axes of that output."""

    layer: str
    call: NonNegativeInt
    width: PositiveInt
    probe_axis: NonNegativeInt
    channel_axis: NonNegativeInt


class Module(Architecture):
    """A user's own `nn.Module`, which `factory` makes from the keyword `arguments` (as JSON)."""

    family: Literal["module"] = "module"
    factory: str
    arguments: str
    state: tuple[tuple[str, Shape], ...]
    taps: tuple[Tap, ...] = Field(min_length=1)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(tap.width for tap in self.taps)

    def tensors(self) -> dict[str, Shape]:
        return dict(self.state)


def _affine(name: str, inputs: int, outputs: int) -> list[tuple[str, Shape]]:
    return [(f"{name}.weight", (outputs, inputs)), (f"{name}.bias", (outputs,))]


def siren(outputs: int, output_shift: float) -> Mlp:
    """The INR zoos' network."""
    layers = (Dense(width=32, activation="sine"),) * 2
    return Mlp(input_shape=(2,), layers=layers, frequency=30, outputs=outputs, output_shift=output_shift)


def small_cnn(channels: int, side: int, activation: str, outputs: int) -> Cnn:
    """The Small CNN Zoo's network."""
    layers = [{"width": 16, "kernel": 3, "stride": 2, "activation": activation}] * 3
    return parse(Cnn, {"input_shape": (channels, side, side), "layers": layers, "outputs": outputs})


FAMILIES: dict[str, type[Architecture]] = {
    "mlp": Mlp,
    "cnn": Cnn,
    "transformer": Transformer,
    "module": Module,
}


@lru_cache(maxsize=2**16)
def parse_architecture(text: str) -> Architecture:
    """Read the JSON in a table's `architecture` column."""
    fields = json.loads(text)
    if fields.get("family") not in FAMILIES:
        raise InputError(unknown("network family", fields.get("family"), FAMILIES))
    return parse(FAMILIES[fields["family"]], fields, "architecture")
