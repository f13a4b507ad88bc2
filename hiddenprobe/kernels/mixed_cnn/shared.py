"""What the kernels share: the table's fields, the layout of a map, and the activations.

A layer's maps are channels-last, with its own channels rounded up to whole vectors and the spare ones zero.
"""

import triton
import triton.language as tl

from hiddenprobe.kernels.mixed_cnn.table import ACTIVATIONS, LayerRow

VECTOR = tl.constexpr(4)  # float32 numbers in one 16-byte load
FIELDS = tl.constexpr(len(LayerRow._fields))
(
    INPUTS, CHANNELS, KERNEL, STRIDE, PADDING, IN_HEIGHT, IN_WIDTH, HEIGHT, WIDTH, ACTIVATION, RESIDUAL,
    WEIGHT_START, BIAS_START, PADDED_INPUTS, PADDED_KERNEL, OBSERVED,
) = map(tl.constexpr, range(len(LayerRow._fields)))  # fmt: skip
_, RELU, LEAKY_RELU, TANH, SIGMOID, GELU, SINE = map(tl.constexpr, range(len(ACTIVATIONS)))


@triton.jit
def locate(pixel, live, channels, C: tl.constexpr):
    """Return where the (pixels, C) numbers of these pixels lie in a layer's maps, and which of them exist."""
    channel, vectors = tl.arange(0, C)[None, :], tl.cdiv(channels, VECTOR)
    index = (pixel[:, None] * vectors + channel // VECTOR) * VECTOR + channel % VECTOR
    return index, live[:, None] & (channel // VECTOR < vectors)


@triton.jit
def activate(pre, activation):
    """Return the activation's value and its derivative."""
    post, slope = pre, tl.zeros_like(pre) + 1
    if activation == RELU:
        slope = tl.where(pre > 0, 1.0, 0.0)
        post = pre * slope
    elif activation == LEAKY_RELU:
        slope = tl.where(pre > 0, 1.0, 0.01)
        post = pre * slope
    elif activation == TANH:
        # Near zero the sigmoid's form cancels its own digits, and the series is exact.
        square = pre * pre
        series = 1 + square * (-1 / 3 + square * (2 / 15 + square * (-17 / 315 + square * (62 / 2835))))
        post = tl.where(square < 1 / 16, pre * series, 2 * tl.sigmoid(2 * pre) - 1)
        slope = 1 - post * post
    elif activation == SIGMOID:
        post = tl.sigmoid(pre)
        slope = post * (1 - post)
    elif activation == GELU:
        cdf = 0.5 + 0.5 * tl.erf(pre * 0.7071067811865476)
        post = pre * cdf
        slope = cdf + pre * tl.exp(-0.5 * pre * pre) * 0.3989422804014327
    elif activation == SINE:
        post, slope = tl.sin(pre), tl.cos(pre)
    return post, slope
