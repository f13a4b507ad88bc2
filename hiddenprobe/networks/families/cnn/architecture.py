"""The structure of a plain CNN."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from hiddenprobe.core.errors import InputError
from hiddenprobe.core.settings import Settings, parse
from hiddenprobe.networks.architecture import Activation, ArchitectureWithHead, Shape, linear_shapes


class Conv(Settings):
    """A convolution with a bias. The output of layer `residual` is added before the activation."""

    width: PositiveInt
    kernel: PositiveInt
    stride: PositiveInt = 1
    padding: NonNegativeInt = 0
    activation: Activation
    residual: NonNegativeInt | None = None


class CnnArchitecture(ArchitectureWithHead):
    """Convolutions, a mean over space, and a linear head. `input_shape` is (channels, height, width)."""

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

    @property
    def activations(self) -> frozenset[str]:
        return frozenset(layer.activation for layer in self.layers)

    @property
    def residuals(self) -> tuple[int | None, ...]:
        return tuple(layer.residual for layer in self.layers)

    def tensors(self) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {}
        inputs = self.input_shape[0]
        for depth, layer in enumerate(self.layers):
            shapes[f"layers.{depth}.weight"] = (layer.width, inputs, layer.kernel, layer.kernel)
            shapes[f"layers.{depth}.bias"] = (layer.width,)
            inputs = layer.width
        return shapes | dict(linear_shapes("head", inputs, self.outputs))

    def map_sizes(self, size: Shape) -> list[Shape]:
        """Return each layer's (height, width) for an input of `size`. Raise InputError if none is left."""
        sizes: list[Shape] = []
        for depth, layer in enumerate(self.layers):
            size = tuple((side + 2 * layer.padding - layer.kernel) // layer.stride + 1 for side in size)
            if min(size) < 1:
                raise InputError(f"the input is too small: nothing is left of it after layer {depth}.")
            if layer.residual is not None and (layer.residual >= depth or sizes[layer.residual] != size):
                raise InputError(f"layer {depth}'s residual must be an earlier layer with maps of its size.")
            sizes.append(size)
        return sizes


def small_cnn(channels: int, side: int, activation: str, outputs: int) -> CnnArchitecture:
    """Return the Small CNN Zoo's network, for square images of `side` pixels."""
    layers = [{"width": 16, "kernel": 3, "stride": 2, "activation": activation}] * 3
    return parse(
        CnnArchitecture, {"input_shape": (channels, side, side), "layers": layers, "outputs": outputs}
    )
