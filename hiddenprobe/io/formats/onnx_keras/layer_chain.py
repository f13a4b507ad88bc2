"""The layers that lead up to one tensor of an ONNX or Keras model, built one operation at a time.

A chain is immutable, so a model's branches can share one. It describes a batch of a single input.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hiddenprobe.core.errors import TooLarge, Unreadable
from hiddenprobe.networks.architecture import Shape

ZERO = -1  # in `positions`, an element of zero padding
NOMINAL_SIDE = 224  # stands in for a height or width that the file leaves open
MAX_WORKING_BYTES = 2**31  # of all the arrays that following one model makes
FOLDED_INPUT = "its input's normalisation was folded into the first layer, so probes are raw inputs"
FOLDED_HIDDEN = "a normalisation or scaling between its layers was folded into their weights"


class CannotRun(Exception):
    """An operation that neither the mlp nor the cnn family can express. The message says why."""

    def of(self, subject: str) -> Unreadable:
        return Unreadable("unsupported", f"{subject} cannot be run as an mlp or a cnn: {self}")


class Budget:
    """The memory that a model may still claim, since a small file can declare huge shapes."""

    def __init__(self) -> None:
        self.bytes_left = MAX_WORKING_BYTES

    def spend(self, numbers: int) -> None:
        self.bytes_left -= 8 * max(numbers, 0)
        if self.bytes_left < 0:
            raise TooLarge(f"its tensors and maps need over {MAX_WORKING_BYTES:,} bytes")

    def positions(self, shape: Sequence[int]) -> np.ndarray:
        """Return the positions of a tensor that is stored in order."""
        self.spend(math.prod(shape))
        return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


@dataclass(frozen=True, eq=False)
class ChainLayer:
    """A linear layer or a convolution, in float64 and with PyTorch's axes."""

    weight: np.ndarray
    bias: np.ndarray
    activation: str = "none"
    stride: int = 1
    padding: int = 0
    residual: int | None = None
    gain: float = 1.0  # a single factor that was folded in, which is the frequency of a sine

    @property
    def is_conv(self) -> bool:
        return self.weight.ndim == 4


@dataclass(frozen=True, eq=False)
class Chain:
    """A tensor, as `scale * outputs + shift` of the last of `layers`, or of the input if there is none."""

    # Has the tensor's shape, and holds each element's index among those outputs, flattened from (C, H, W).
    # Reshaping or transposing the tensor only rearranges this array.
    positions: np.ndarray
    budget: Budget
    has_static_size: bool
    layers: tuple[ChainLayer, ...] = ()
    scale: np.ndarray | None = None  # by position; it waits to be folded into the next layer
    shift: np.ndarray | None = None
    map_size: Shape = (1, 1)  # of the last layer
    is_pooled: bool = False
    image_shape: Shape | None = None  # what the first convolution takes
    warnings: tuple[str, ...] = ()

    @classmethod
    def of_input(cls, shape: Sequence[int | None], budget: Budget) -> Chain:
        """Start a chain. In `shape`, None is a size that the file leaves open."""
        if None in shape and (len(shape) != 4 or shape.count(None) > 2):
            raise CannotRun("its size is left open")
        return cls(budget.positions([size or NOMINAL_SIDE for size in shape]), budget, None not in shape)

    @property
    def shape(self) -> Shape:
        return self.positions.shape

    @property
    def pixels(self) -> int:
        return math.prod(self.map_size)

    @property
    def is_sized(self) -> bool:
        """Whether `shape` holds for every input that the model takes."""
        return self.has_static_size or self.is_pooled

    def noting(self, remark: str) -> Chain:
        return replace(self, warnings=(*self.warnings, remark))

    def reshape(self, shape: Sequence[int]) -> Chain:
        self.budget.spend(0 if self.positions.flags.c_contiguous else self.positions.size)
        return replace(self, positions=self.positions.reshape(shape))

    def transpose(self, axes: Sequence[int] | None) -> Chain:
        return replace(self, positions=self.positions.transpose(axes))

    def pad(self, widths: Sequence[tuple[int, int]]) -> Chain:
        """Pad each axis with zeros, which the next convolution must take over."""
        if np.min(widths) < 0:
            raise CannotRun("it crops")
        self.budget.spend(math.prod(size + sum(pair) for size, pair in zip(self.shape, widths, strict=True)))
        return replace(self, positions=np.pad(self.positions, widths, constant_values=ZERO))

    def affine(self, scale: np.ndarray | float = 1.0, shift: np.ndarray | float = 0.0) -> Chain:
        """Return `scale * tensor + shift`, for constants that broadcast against the tensor."""
        self.check_unpadded()
        shape = np.broadcast_shapes(self.shape, np.shape(scale), np.shape(shift))
        if math.prod(shape) != self.positions.size:
            raise CannotRun("it broadcasts a layer's output to a larger shape")
        chain = self.reshape(shape)
        factors, offsets = chain._by_position(scale), chain._by_position(shift)
        if (factors == 1).all() and not offsets.any():
            return chain
        if chain._is_open() and chain.layers[-1].residual is None:
            last = chain.layers[-1]
            factors, offsets = per_channel(factors, len(last.bias)), per_channel(offsets, len(last.bias))
            gain = last.gain * factors[0] if np.size(scale) == 1 else last.gain
            weight = (last.weight.T * factors).T
            self.budget.spend(weight.size)
            return chain.with_last(
                replace(last, weight=weight, bias=last.bias * factors + offsets, gain=gain)
            )
        if chain.scale is not None and chain.shift is not None:
            factors, offsets = factors * chain.scale, factors * chain.shift + offsets
        self.budget.spend(2 * factors.size)
        return replace(chain, scale=factors, shift=offsets)

    def activate(self, activation: str) -> Chain:
        self.check_unpadded()
        if not self._is_open():
            raise CannotRun("an activation must directly follow a linear layer or a convolution")
        return self.with_last(replace(self.layers[-1], activation=activation))

    def linear(self, weight: np.ndarray, bias: np.ndarray | None = None) -> Chain:
        """Apply an (outputs, inputs) weight to all the tensor's elements. The result is (1, outputs)."""
        self.check_unpadded()
        if self.pixels > 1:
            raise CannotRun(
                "it takes a Flatten of maps larger than 1x1, where a cnn takes their global average"
            )
        if weight.ndim != 2 or weight.shape[1] != self.positions.size or not self.is_sized:
            raise CannotRun(f"its weight {weight.shape} does not take the whole of its input {self.shape}")
        weight = weight.astype(np.float64)[:, self.positions.ravel().argsort()]
        bias = np.zeros(len(weight)) if bias is None else bias.astype(np.float64).reshape(len(weight))
        if self.scale is not None and self.shift is not None:
            weight, bias = weight * self.scale, bias + weight @ self.shift
        return self.then(ChainLayer(weight, bias), (1, len(weight)))

    def then(self, layer: ChainLayer, shape: Shape) -> Chain:
        """Append a layer, into which `scale` and `shift` have been folded."""
        self.budget.spend(layer.weight.size)
        chain = self if self.scale is None else self.noting(FOLDED_HIDDEN if self.layers else FOLDED_INPUT)
        return replace(
            chain,
            positions=self.budget.positions(shape),
            layers=(*self.layers, layer),
            scale=None,
            shift=None,
            map_size=shape[2:] or (1, 1),
        )

    def with_last(self, layer: ChainLayer) -> Chain:
        return replace(self, layers=(*self.layers[:-1], layer))

    def check_unpadded(self) -> None:
        if self.positions.min() == ZERO:
            raise CannotRun("it follows zero padding, which only a convolution may")

    def _is_open(self) -> bool:
        """Return whether the tensor is the last layer's output before any activation."""
        if not self.layers or self.scale is not None:
            return False
        return self.layers[-1].activation == "none" and not (self.is_pooled and self.layers[-1].is_conv)

    def _by_position(self, values: np.ndarray | float) -> np.ndarray:
        ordered = np.empty(self.positions.size)
        ordered[self.positions] = values
        return ordered


def per_channel(values: np.ndarray, channels: int) -> np.ndarray:
    """Return each channel's one value, given a value for each element of flattened (C, H, W) maps."""
    rows = values.reshape(channels, -1)
    if not np.array_equal(rows, np.broadcast_to(rows[:, :1], rows.shape), equal_nan=True):
        raise CannotRun("its maps are scaled or shifted by constants that differ from pixel to pixel")
    return rows[:, 0]
