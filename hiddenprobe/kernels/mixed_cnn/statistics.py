"""The statistics of the observed layers' maps, and their gradient. A program does one layer on one probe.

Region 0 is the whole map, and with GRID, regions 1 to 16 are its 4x4 cells. A map's statistics are rows of C
numbers: each region's mean, then each region's variance. GRID adds each region's maximum, and the map's
minimum, fraction above zero and fraction near zero. `extremes` holds the pixel of each maximum and of the
minimum.
"""

import triton
import triton.language as tl

from hiddenprobe.kernels.mixed_cnn.shared import (
    ACTIVATION,
    CHANNELS,
    FIELDS,
    HEIGHT,
    OBSERVED,
    WIDTH,
    activate,
    locate,
)  # fmt: skip

REGIONS = tl.constexpr(17)
MAXIMA, MINIMUM, POSITIVE, NEAR_ZERO, GRID_ROWS = map(tl.constexpr, (34, 51, 52, 53, 54))
BLOCK = tl.constexpr(32)  # pixels


@triton.jit
def _bounds(region, height, width):
    """Return a region's top, left, height and width. The cells of a small map overlap."""
    side, cell = tl.where(region == 0, 1, 4), tl.maximum(region - 1, 0)
    top, left = cell // 4 * height // side, cell % 4 * width // side
    bottom, right = tl.cdiv((cell // 4 + 1) * height, side), tl.cdiv((cell % 4 + 1) * width, side)
    return top, left, bottom - top, right - left


@triton.jit
def _load_region(maps, row, probe, region, start, C: tl.constexpr):
    """Return (BLOCK, C) numbers of a region from its `start`-th pixel on, which exist, and their pixels."""
    height, width = tl.load(row + HEIGHT), tl.load(row + WIDTH)
    top, left, down, across = _bounds(region, height, width)
    number = start + tl.arange(0, BLOCK)
    pixel = (top + number // across) * width + left + number % across
    index, exists = locate(probe * height * width + pixel, number < down * across, tl.load(row + CHANNELS), C)
    return tl.load(maps + index, exists, 0.0), exists, pixel


@triton.jit
def _moments(maps, row, probe, region, count, C: tl.constexpr):
    """Return a region's mean and variance. Two passes keep the variance of a nearly flat map exact."""
    sums = tl.zeros((BLOCK, C), tl.float32)
    for start in range(0, count, BLOCK):
        values, _, _ = _load_region(maps, row, probe, region, start, C)
        sums += values
    mean, squares = tl.sum(sums, 0) / count, tl.zeros((BLOCK, C), tl.float32)
    for start in range(0, count, BLOCK):
        values, exists, _ = _load_region(maps, row, probe, region, start, C)
        centred = tl.where(exists, values - mean[None, :], 0.0)
        squares += centred * centred
    return mean, tl.sum(squares, 0) / count


@triton.jit
def _extreme(maps, row, probe, region, count, SIGN: tl.constexpr, C: tl.constexpr):
    """Return a region's maximum, or at SIGN -1 its minimum, and the first pixel that has it."""
    best, best_pixel = tl.full((BLOCK, C), float("-inf"), tl.float32), tl.zeros((BLOCK, C), tl.int32)
    for start in range(0, count, BLOCK):
        values, exists, pixel = _load_region(maps, row, probe, region, start, C)
        is_better = exists & (SIGN * values > best)
        best = tl.where(is_better, SIGN * values, best)
        best_pixel = tl.where(is_better, pixel[:, None], best_pixel)
    largest = tl.max(best, 0)
    first_pixel = tl.min(tl.where(best == largest[None, :], best_pixel, 2**30), 0)
    return tl.where(largest > float("-inf"), SIGN * largest, 0.0), first_pixel


@triton.jit(do_not_specialize=["probes"])
def summarise(maps, table, statistics, extremes, probes, map_size, GRID: tl.constexpr, C: tl.constexpr):
    layer, probe = tl.program_id(0).to(tl.int64), tl.program_id(1)
    row, layer_maps = table + layer * FIELDS, maps + layer * map_size
    regions: tl.constexpr = REGIONS if GRID else 1
    out = statistics + (layer * probes + probe) * (GRID_ROWS if GRID else 2) * C + tl.arange(0, C)
    out_pixels = extremes + (layer * probes + probe) * (REGIONS + 1) * C + tl.arange(0, C)
    if tl.load(row + OBSERVED) != 0:
        height, width = tl.load(row + HEIGHT), tl.load(row + WIDTH)
        for region in range(regions):
            _, _, down, across = _bounds(region, height, width)
            mean, variance = _moments(layer_maps, row, probe, region, down * across, C)
            tl.store(out + region * C, mean)
            tl.store(out + (regions + region) * C, variance)
            if GRID:
                maximum, max_pixel = _extreme(layer_maps, row, probe, region, down * across, 1, C)
                tl.store(out + (MAXIMA + region) * C, maximum)
                tl.store(out_pixels + region * C, max_pixel)
        if GRID:
            minimum, min_pixel = _extreme(layer_maps, row, probe, 0, height * width, -1, C)
            tl.store(out + MINIMUM * C, minimum)
            tl.store(out_pixels + REGIONS * C, min_pixel)
            positive, near_zero = tl.zeros((BLOCK, C), tl.float32), tl.zeros((BLOCK, C), tl.float32)
            for start in range(0, height * width, BLOCK):
                values, exists, _pixel = _load_region(layer_maps, row, probe, 0, start, C)
                positive += tl.where(values > 0, 1.0, 0.0)
                near_zero += tl.where(exists & (tl.abs(values) < 1e-3), 1.0, 0.0)
            tl.store(out + POSITIVE * C, tl.sum(positive, 0) / (height * width))
            tl.store(out + NEAR_ZERO * C, tl.sum(near_zero, 0) / (height * width))


@triton.jit
def _map_gradient(
    values, pixel, height, width, statistics, grads, extremes, number, GRID: tl.constexpr, C: tl.constexpr
):
    """Return the gradient at (BLOCK, C) `values` of the `number`-th map, given that of its statistics."""
    regions: tl.constexpr = REGIONS if GRID else 1
    first = number * (GRID_ROWS if GRID else 2) * C + tl.arange(0, C)[None, :]
    first_pixel = extremes + number * (REGIONS + 1) * C + tl.arange(0, C)[None, :]
    y, x, total = pixel // width, pixel % width, tl.zeros((BLOCK, C), tl.float32)
    for region in range(regions):
        top, left, down, across = _bounds(region, height, width)
        inside = (y >= top) & (y < top + down) & (x >= left) & (x < left + across)
        centred = values - tl.load(statistics + first + region * C)
        grad = (
            tl.load(grads + first + region * C)
            + 2 * tl.load(grads + first + (regions + region) * C) * centred
        )
        total += tl.where(inside[:, None], grad / (down * across), 0.0)
        if GRID:
            is_maximum = pixel[:, None] == tl.load(first_pixel + region * C)
            total += tl.where(is_maximum, tl.load(grads + first + (MAXIMA + region) * C), 0.0)
    if GRID:
        is_minimum = pixel[:, None] == tl.load(first_pixel + REGIONS * C)
        total += tl.where(is_minimum, tl.load(grads + first + MINIMUM * C), 0.0)
    return total


@triton.jit(do_not_specialize=["probes", "site_size"])
def spread_gradient(
    pre_maps, post_maps, table, statistics, grads, extremes, probes, map_size, site_size,
    WITH_PRE: tl.constexpr, GRID: tl.constexpr, C: tl.constexpr,
):  # fmt: skip
    """Overwrite `post_maps` with the gradient that the pre-activations get from the layer's own statistics.

    WITH_PRE, the statistics of `site_size` pre-activation maps follow those of the post-activations.
    """
    layer, probe = tl.program_id(0).to(tl.int64), tl.program_id(1)
    row, number = table + layer * FIELDS, layer * probes + probe
    if tl.load(row + OBSERVED) != 0:
        channels, height, width = tl.load(row + CHANNELS), tl.load(row + HEIGHT), tl.load(row + WIDTH)
        for start in range(0, height * width, BLOCK):
            pixel = start + tl.arange(0, BLOCK)
            index, exists = locate(probe * height * width + pixel, pixel < height * width, channels, C)
            pre = tl.load(pre_maps + layer * map_size + index, exists, 0.0)
            post, slope = activate(pre, tl.load(row + ACTIVATION))
            grad = slope * _map_gradient(
                post, pixel, height, width, statistics, grads, extremes, number, GRID, C
            )
            if WITH_PRE:
                grad += _map_gradient(
                    pre, pixel, height, width, statistics, grads, extremes, site_size + number, GRID, C
                )
            tl.store(post_maps + layer * map_size + index, grad, exists)
