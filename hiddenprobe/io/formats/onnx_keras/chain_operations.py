"""The operations that ONNX and Keras models share, as steps of a `Chain`. Maps are (1, C, H, W)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hiddenprobe.io.formats.onnx_keras.layer_chain import (
    FOLDED_HIDDEN,
    ZERO,
    CannotRun,
    Chain,
    ChainLayer,
    per_channel,
)

REORDERED_INPUT = "its input was rearranged, so probes are (channels, height, width)"
ADDED_HEAD = "it does not end in a linear layer, so one with a diagonal weight was added"


def convolve(
    chain: Chain,
    weight: np.ndarray,
    bias: np.ndarray | None,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Chain:
    """Apply an (outputs, inputs, height, width) kernel. `pads` is (top, left, bottom, right)."""
    if weight.ndim != 4 or len(chain.shape) != 4:
        raise CannotRun("it is not two-dimensional")
    if groups != 1:
        raise CannotRun(f"it has {groups} groups")
    if set(dilations) != {1}:
        raise CannotRun(f"it has the dilation {list(dilations)}")
    chain, earlier_pads = _without_border(chain)
    pads = [int(own + earlier) for own, earlier in zip(pads, earlier_pads, strict=True)]
    if chain.shape[:2] != (1, weight.shape[1]) or min(strides) < 1 or min(pads) < 0:
        raise CannotRun(f"its kernel {weight.shape} does not fit its input {chain.shape}")
    covers_input = weight.shape[2:] == chain.shape[2:] and not any(pads) and chain.is_sized
    if covers_input and chain.pixels == 1:
        return chain.linear(weight.reshape(len(weight), -1), bias).reshape((1, -1, 1, 1))
    if chain.is_pooled or (chain.layers and not chain.layers[-1].is_conv):
        raise CannotRun("it follows a linear layer or pooling")
    if weight.shape[2] != weight.shape[3] or len(set(strides)) > 1:
        raise CannotRun(f"its kernel {weight.shape[2:]} or its strides {list(strides)} are not square")
    if len(set(pads)) > 1:
        raise CannotRun(f"its padding is uneven: {pads} at the top, left, bottom and right")
    size = [(side + 2 * pads[0] - weight.shape[2]) // strides[0] + 1 for side in chain.shape[2:]]
    if min(size) < 1:
        raise CannotRun("its kernel is larger than its input")

    chain = _as_channels_first(chain)
    weight = weight.astype(np.float64)
    bias = np.zeros(len(weight)) if bias is None else bias.astype(np.float64).reshape(len(weight))
    if chain.scale is not None and chain.shift is not None:
        scale, shift = (per_channel(values, chain.shape[1]) for values in (chain.scale, chain.shift))
        if pads[0] and shift.any():
            raise CannotRun("a normalisation shifts its input, and cannot be folded in across zero padding")
        weight, bias = weight * scale[:, None, None], bias + weight.sum((2, 3)) @ shift
    return chain.then(
        ChainLayer(weight, bias, stride=int(strides[0]), padding=pads[0]), (1, len(weight), *size)
    )


def same_pads(chain: Chain, kernel: Sequence[int], strides: Sequence[int]) -> list[int]:
    """Return the (top, left, bottom, right) of TensorFlow's `same` padding."""
    if max(strides) > 1 and not chain.is_sized:
        raise CannotRun("its 'same' padding depends on the input's size, which is left open")
    totals = [
        max(width - (side % stride or stride), 0)
        for side, width, stride in zip(chain.shape[2:], kernel, strides, strict=True)
    ]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _without_border(chain: Chain) -> tuple[Chain, list[int]]:
    """Take off the zeros that an earlier operation padded with, and return their widths."""
    rows, columns = (np.flatnonzero((chain.positions != ZERO).any(axes)) for axes in ((0, 1, 3), (0, 1, 2)))
    inner = replace(
        chain, positions=chain.positions[..., rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    )
    if inner.positions.min() == ZERO:
        raise CannotRun("its input is padded elsewhere than around the maps")
    return inner, [rows[0], columns[0], chain.shape[2] - 1 - rows[-1], chain.shape[3] - 1 - columns[-1]]


def _as_channels_first(chain: Chain) -> Chain:
    """Check that a convolution takes the last layer's maps as they are. The first defines the input."""
    order = chain.positions.ravel()
    in_order = bool((np.diff(order) == 1).all())
    if chain.layers:
        if not in_order or chain.shape[2:] != chain.map_size:
            raise CannotRun("its input maps were reshaped or transposed")
        return chain
    if chain.scale is not None and chain.shift is not None:
        chain = replace(chain, scale=chain.scale[order], shift=chain.shift[order])
    chain = replace(chain, image_shape=chain.shape[1:])
    return chain if in_order else chain.noting(REORDERED_INPUT)


def average(chain: Chain, axes: Sequence[int], keep_axes: bool) -> Chain:
    """Take the mean over `axes`, which must be each whole map."""
    chain.check_unpadded()
    lowest = chain.positions.min(tuple(axes), keepdims=keep_axes)
    if lowest.size == chain.positions.size and chain.is_sized:
        return chain.reshape(lowest.shape)
    channels = chain.positions.size // chain.pixels
    highest = chain.positions.max(tuple(axes), keepdims=keep_axes)
    if (
        not chain.layers
        or lowest.size != channels
        or (lowest // chain.pixels != highest // chain.pixels).any()
    ):
        raise CannotRun("it is not the mean of each whole map of a convolution")
    if chain.scale is not None and chain.shift is not None:
        chain = replace(
            chain, scale=per_channel(chain.scale, channels), shift=per_channel(chain.shift, channels)
        )
    return replace(chain, positions=np.asarray(lowest // chain.pixels), map_size=(1, 1), is_pooled=True)


def average_windows(chain: Chain, window: Sequence[int], is_padded: bool) -> Chain:
    """Apply average pooling, whose one window must be the whole map."""
    if tuple(window) != chain.shape[2:] or is_padded or not chain.is_sized:
        raise CannotRun("a cnn pools only once, by the global average after its last convolution")
    return average(chain, range(2, len(chain.shape)), keep_axes=True)


def add_residual(first: Chain, second: Chain) -> Chain:
    """Add an earlier convolution's output to a later one's, before its activation."""
    skip, main = sorted((first, second), key=lambda chain: len(chain.layers))
    depth = len(skip.layers)
    is_expressible = (
        0 < depth < len(main.layers)
        and main.layers[:depth] == skip.layers
        and main.layers[-1].is_conv
        and (main.layers[-1].activation, main.layers[-1].residual) == ("none", None)
        and not main.is_pooled
        and main.scale is None
        and skip.scale is None
        and np.array_equal(main.positions, skip.positions)
    )
    if not is_expressible:
        raise CannotRun(
            "a residual must add one convolution's output to a later one's, before its activation"
        )
    return main.with_last(replace(main.layers[-1], residual=depth - 1))


def normalise(
    chain: Chain,
    axis: int,
    mean: np.ndarray,
    variance: np.ndarray,
    gamma: np.ndarray | float,
    beta: np.ndarray | float,
    epsilon: float,
) -> Chain:
    """Apply batch normalisation along `axis`, with its stored statistics."""
    shape = [1] * len(chain.shape)
    shape[axis] = -1
    scale = gamma / np.sqrt(variance.astype(np.float64) + epsilon)
    chain = chain.affine(scale.reshape(shape), (beta - mean * scale).reshape(shape))
    return chain.noting(FOLDED_HIDDEN) if chain.layers else chain


def activate(chain: Chain, activation: str) -> Chain:
    """Apply an activation. One that follows the global average is the output's."""
    if chain.is_pooled and chain.layers[-1].is_conv:
        chain = with_head(chain).reshape(chain.shape)
    return chain.activate(activation)


def leaky_relu(chain: Chain, slope: float) -> Chain:
    if slope and not math.isclose(slope, 0.01, rel_tol=1e-6):
        raise CannotRun(f"its slope is {slope:g}, and that of leaky_relu is 0.01")
    return activate(chain, "leaky_relu" if slope else "relu")


def softmax(chain: Chain, activation: str, axes: Sequence[int]) -> Chain:
    """Apply a softmax or log-softmax that normalises these axes together."""
    sizes = [chain.shape[axis] for axis in axes]
    # The batch is an axis of size 1. It is the first, unless the tensor has been transposed.
    batch_axis = chain.shape.index(1) if len(chain.shape) > 1 and 1 in chain.shape else None
    if batch_axis in [axis % len(chain.shape) for axis in axes]:
        raise CannotRun("it normalises over the batch")
    if math.prod(sizes) != chain.positions.size or chain.pixels > 1:
        raise CannotRun("it does not normalise all the network's outputs together")
    return activate(chain, activation)


def with_head(chain: Chain) -> Chain:
    """Return the same function as a chain that ends in a linear layer."""
    chain.check_unpadded()
    if chain.pixels > 1:
        raise CannotRun("it is a map, where a cnn ends in a global average and a linear layer")
    last, size = chain.layers[-1], chain.positions.size
    if chain.scale is None and (np.diff(chain.positions.ravel()) == 1).all():
        if not last.is_conv:
            return chain
        is_pointwise = last.weight.shape[2] == last.stride == 1 and not last.padding
        if is_pointwise and (last.activation, last.residual) == ("none", None) and len(chain.layers) > 1:
            return chain.with_last(
                ChainLayer(last.weight[:, :, 0, 0], last.bias)
            )  # it commutes with the mean
    chain.budget.spend(size * size)
    return chain.linear(np.eye(size)).noting(ADDED_HEAD)
