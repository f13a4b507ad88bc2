"""The structure of an MLP."""

from itertools import pairwise
from typing import Literal

from pydantic import Field, PositiveInt

from hiddenprobe.core.settings import Settings
from hiddenprobe.networks.architecture import Activation, ArchitectureWithHead, Shape, linear_shapes


class Dense(Settings):
    """A hidden linear layer and its activation."""

    width: PositiveInt
    activation: Activation


class MlpArchitecture(ArchitectureWithHead):
    """Hidden linear layers and a linear head. A sine layer computes sin(frequency (W x + b))."""

    family: Literal["mlp"] = "mlp"
    input_shape: tuple[PositiveInt]
    layers: tuple[Dense, ...] = Field(min_length=1)
    frequency: float = 1.0
    output_shift: float = 0.0

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(layer.width for layer in self.layers)

    @property
    def activations(self) -> frozenset[str]:
        return frozenset(layer.activation for layer in self.layers)

    def tensors(self) -> dict[str, Shape]:
        names = [*(f"layers.{depth}" for depth in range(len(self.layers))), "head"]
        features = pairwise([*self.input_shape, *self.widths, self.outputs])
        shapes: dict[str, Shape] = {}
        for name, (inputs, outputs) in zip(names, features, strict=True):
            shapes |= linear_shapes(name, inputs, outputs)
        return shapes


def siren(outputs: int, output_shift: float) -> MlpArchitecture:
    """Return the network of the published INR zoos, which maps a pixel's coordinates to its colour."""
    layers = (Dense(width=32, activation="sine"),) * 2
    return MlpArchitecture(
        input_shape=(2,), layers=layers, frequency=30, outputs=outputs, output_shift=output_shift
    )
