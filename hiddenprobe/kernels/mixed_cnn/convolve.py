"""One depth of every network, as matrix products on patches that are gathered and never stored.

`layer` numbers a (network, depth) pair, and `row` points at its fields in the table. A *tap* is one
position of a convolution's kernel. Each layer has `map_size` numbers in a buffer of maps.
"""

import triton
import triton.language as tl

from hiddenprobe.kernels.mixed_cnn.shared import (
    ACTIVATION,
    BIAS_START,
    CHANNELS,
    FIELDS,
    HEIGHT,
    IN_HEIGHT,
    IN_WIDTH,
    INPUTS,
    KERNEL,
    OBSERVED,
    PADDED_INPUTS,
    PADDED_KERNEL,
    PADDING,
    RESIDUAL,
    STRIDE,
    VECTOR,
    WEIGHT_START,
    WIDTH,
    activate,
    locate,
)  # fmt: skip

PATCH_BLOCK = tl.constexpr(32)  # the numbers of a patch in one matrix product


@triton.jit(do_not_specialize=["depths"])
def pack_weights(values, offsets, table, matrices, depths, columns, C: tl.constexpr, TRANSPOSE: tl.constexpr):
    """Write each layer's weight as a (C, taps x inputs) matrix. TRANSPOSE swaps inputs and outputs."""
    layer = tl.program_id(0).to(tl.int64)
    row = table + layer * FIELDS
    inputs, channels, kernel = tl.load(row + INPUTS), tl.load(row + CHANNELS), tl.load(row + KERNEL)
    tap_size = tl.cdiv(channels if TRANSPOSE else inputs, VECTOR) * VECTOR
    if tl.program_id(1) * PATCH_BLOCK < kernel * kernel * tap_size:
        column = tl.program_id(1) * PATCH_BLOCK + tl.arange(0, PATCH_BLOCK)[None, :]
        tap, inner, outer = column // tap_size, column % tap_size, tl.arange(0, C)[:, None]
        target = inner if TRANSPOSE else outer
        source = outer if TRANSPOSE else inner
        side = tl.load(row + PADDED_KERNEL)
        margin = (side - kernel) // 2
        index = (target * tl.load(row + PADDED_INPUTS) + source) * side + tap // kernel + margin
        index = index * side + tap % kernel + margin
        weight = values + tl.load(offsets + layer // depths) + tl.load(row + WEIGHT_START)
        is_real = (tap < kernel * kernel) & (target < channels) & (source < inputs)
        tl.store(matrices + (layer * C + outer) * columns + column, tl.load(weight + index, is_real, 0.0))


@triton.jit
def _patch_product(
    maps, height, width, vectors, probe, top, left, live, matrix, columns, kernel, taps_down, taps_across,
    tap_step, DIRECTION: tl.constexpr, C: tl.constexpr, PIXELS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Return (PIXELS, C): patches of `maps` times every `tap_step`-th tap of `matrix`, along both axes.

    A patch starts at (top, left), and runs in DIRECTION, which is 1 or -1.
    """
    lane, total = tl.arange(0, PATCH_BLOCK), tl.zeros((PIXELS, C), tl.float32)
    for block in range(0, tl.cdiv(taps_down * taps_across * vectors * VECTOR, PATCH_BLOCK)):
        # Indices must keep this form, in which the compiler sees whole vectors and copies 16 bytes at once.
        vector = block * (PATCH_BLOCK // VECTOR) + lane // VECTOR
        tap = vector // vectors
        down, across, is_tap = tap // taps_across, tap % taps_across, tap < taps_down * taps_across
        y, x = top[:, None] + DIRECTION * down[None, :], left[:, None] + DIRECTION * across[None, :]
        inside = live[:, None] & is_tap[None, :] & (y >= 0) & (y < height) & (x >= 0) & (x < width)
        pixel = (probe[:, None] * height + y) * width + x
        index = (pixel * vectors + (vector % vectors)[None, :]) * VECTOR + (lane % VECTOR)[None, :]
        column = ((down * kernel + across) * tap_step * vectors + vector % vectors) * VECTOR + lane % VECTOR
        weights = tl.load(matrix + tl.arange(0, C)[None, :] * columns + column[:, None], is_tap[:, None], 0.0)
        total = tl.dot(tl.load(maps + index, inside, 0.0), weights, total, input_precision=PRECISION)
    return total


@triton.jit(do_not_specialize=["depth", "depths", "probes"])
def forward_depth(
    images, pre_maps, post_maps, matrices, values, offsets, table, depth, depths, probes, map_size, columns,
    FIRST: tl.constexpr, KEEP_PRE: tl.constexpr, C: tl.constexpr, PIXELS: tl.constexpr,
    PRECISION: tl.constexpr,
):  # fmt: skip
    """Write the maps of every network at `depth`. A program does PIXELS pixels of one network."""
    network = tl.program_id(1).to(tl.int64)
    layer = network * depths + depth
    row = table + layer * FIELDS
    channels, height, width = tl.load(row + CHANNELS), tl.load(row + HEIGHT), tl.load(row + WIDTH)
    if tl.program_id(0) * PIXELS < probes * height * width:
        pixel, channel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS), tl.arange(0, C)[None, :]
        live = pixel < probes * height * width
        kernel, stride, padding = tl.load(row + KERNEL), tl.load(row + STRIDE), tl.load(row + PADDING)
        source = images if FIRST else post_maps + (layer - 1) * map_size
        pre = _patch_product(
            source, tl.load(row + IN_HEIGHT), tl.load(row + IN_WIDTH), tl.cdiv(tl.load(row + INPUTS), VECTOR),
            pixel // (height * width), pixel // width % height * stride - padding,
            pixel % width * stride - padding, live, matrices + layer * C * columns, columns,
            kernel, kernel, kernel, 1, 1, C, PIXELS, PRECISION,
        )  # fmt: skip
        bias = values + tl.load(offsets + network) + tl.load(row + BIAS_START)
        pre += tl.load(bias + channel, channel < channels, 0.0)
        residual = tl.load(row + RESIDUAL)
        if residual >= 0:
            earlier = network * depths + residual
            skip_index, in_skip = locate(pixel, live, tl.load(table + earlier * FIELDS + CHANNELS), C)
            pre += tl.load(post_maps + earlier * map_size + skip_index, in_skip, 0.0)
        post, _ = activate(pre, tl.load(row + ACTIVATION))
        index, exists = locate(pixel, live, channels, C)
        tl.store(post_maps + layer * map_size + index, tl.where(channel < channels, post, 0.0), exists)
        if KEEP_PRE:
            tl.store(pre_maps + layer * map_size + index, tl.where(channel < channels, pre, 0.0), exists)


@triton.jit(do_not_specialize=["depth", "depths", "probes"])
def backward_depth(
    image_grads, pre_maps, grads, matrices, table, depth, depths, probes, map_size, image_size, columns,
    TO_IMAGES: tl.constexpr, C: tl.constexpr, PIXELS: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Write the gradient of the pre-activations at `depth` to `grads`, or at depth -1 that of the images.

    `grads` holds that gradient for all later depths, and for this one the part from its own statistics.
    Under a stride s, a pixel reaches the next layer through one tap in s x s. So a program takes pixels of
    one *phase*, which all use the same taps, and skips the others.
    """
    network = tl.program_id(1).to(tl.int64)
    layer = network * depths + depth
    row = table + layer * FIELDS
    next_row, has_next = row + FIELDS, depth + 1 < depths
    if TO_IMAGES:
        channels = tl.load(next_row + INPUTS)
        height, width = tl.load(next_row + IN_HEIGHT), tl.load(next_row + IN_WIDTH)
    else:
        channels, height, width = tl.load(row + CHANNELS), tl.load(row + HEIGHT), tl.load(row + WIDTH)
    stride = tl.load(next_row + STRIDE, has_next, 1)
    block, phase = tl.program_id(0) // (stride * stride), tl.program_id(0) % (stride * stride)
    first_y, first_x = phase // stride, phase % stride
    phase_height, phase_width = tl.cdiv(height - first_y, stride), tl.cdiv(width - first_x, stride)
    if block * PIXELS < probes * phase_height * phase_width:
        number = block * PIXELS + tl.arange(0, PIXELS)
        live, probe = number < probes * phase_height * phase_width, number // (phase_height * phase_width)
        y = first_y + number // phase_width % phase_height * stride
        x = first_x + number % phase_width * stride
        kernel, padding = tl.load(next_row + KERNEL, has_next, 0), tl.load(next_row + PADDING, has_next, 0)
        vectors = tl.cdiv(tl.load(next_row + CHANNELS, has_next, 0), VECTOR)
        tap_y, tap_x = (first_y + padding) % stride, (first_x + padding) % stride
        grad = _patch_product(
            grads + (layer + 1) * map_size, tl.load(next_row + HEIGHT, has_next, 0),
            tl.load(next_row + WIDTH, has_next, 0), vectors, probe, (y + padding) // stride,
            (x + padding) // stride, live,
            matrices + (layer + 1) * C * columns + (tap_y * kernel + tap_x) * vectors * VECTOR, columns,
            kernel, tl.cdiv(kernel - tap_y, stride), tl.cdiv(kernel - tap_x, stride), stride,
            -1, C, PIXELS, PRECISION,
        )  # fmt: skip
        pixel = (probe * height + y) * width + x
        index, exists = locate(pixel, live, channels, C)
        if TO_IMAGES:
            tl.store(image_grads + network * image_size + index, grad, exists)
        else:
            for later_depth in range(depth + 1, depths):
                later = network * depths + later_depth
                if tl.load(table + later * FIELDS + RESIDUAL) == depth:
                    skip_index, in_skip = locate(pixel, live, tl.load(table + later * FIELDS + CHANNELS), C)
                    grad += tl.load(grads + later * map_size + skip_index, in_skip, 0.0)
            _, slope = activate(
                tl.load(pre_maps + layer * map_size + index, exists, 0.0), tl.load(row + ACTIVATION)
            )
            grad *= slope
            if tl.load(row + OBSERVED) != 0:
                grad += tl.load(grads + layer * map_size + index, exists, 0.0)
            is_channel = tl.arange(0, C)[None, :] < channels
            tl.store(grads + layer * map_size + index, tl.where(is_channel, grad, 0.0), exists)
