"""A resident batch of any mix of CNNs, on the Triton kernels. Letters are those of `kernels.mixed_cnn`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import cast

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.kernels.grid_stats import MIN_CELL_VARIANCE, TINY
from hiddenprobe.kernels.mixed_cnn.launch import LaunchPlan, MapStatistics
from hiddenprobe.kernels.mixed_cnn.table import ACTIVATIONS, MAX_CHANNELS, LayerRow
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.architecture_table import NeedsPlainPath, describe_each, upload
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture
from hiddenprobe.networks.layout import Layout
from hiddenprobe.networks.reductions import EPSILON
from hiddenprobe.networks.resident import ResidentBatch

HEIGHT, WIDTH = LayerRow._fields.index("height"), LayerRow._fields.index("width")


def run(networks: ResidentBatch, images: Tensor, capture: Capture) -> tuple[Tensor, Tensor]:
    """Return the outputs (B, N, C) and hidden responses (B, U, R, F), in the letters of `Trace`."""
    table, device = networks.layouts.table, images.device
    plan, all_layers, all_heads = table.once(
        ("fused", images.shape, capture), lambda: _prepare(table.layouts, images.shape, capture, device)
    )
    layers, heads = (rows.index_select(0, networks.layouts.numbers) for rows in (all_layers, all_heads))
    statistics = MapStatistics.apply(images.float(), networks.values, networks.offsets, layers, plan)

    if capture.reduce == "cells":
        responses = _grid_responses(statistics, layers[..., HEIGHT] * layers[..., WIDTH])
    else:
        mean, variance = statistics.unbind(4)
        responses = torch.stack([mean, (variance + EPSILON).sqrt()], 4)
    sites = responses.flip(0) if capture.site == "both" else responses[-1:]
    by_unit = sites.permute(1, 2, 5, 3, 0, 4).flatten(4).flatten(0, 2)  # (B L C, N, F)
    slots = describe_each(networks.architectures, device, _unit_slots, capture, plan.channels, fill=-1)
    first_slots = torch.arange(len(slots), device=device)[:, None] * layers.shape[1] * plan.channels
    hidden = by_unit.index_select(0, (first_slots + slots.clamp(min=0)).flatten()).unflatten(0, slots.shape)
    outputs = _apply_heads(networks, heads, statistics[0, :, :, :, 0], table.architectures[0].outputs)
    return outputs, hidden.where(slots[:, :, None, None] >= 0, 0)


def _prepare(
    layouts: Sequence[Layout], image_shape: Shape, capture: Capture, device: torch.device
) -> tuple[LaunchPlan, Tensor, Tensor]:
    """Return the plan, and each layout's layers and head as rows on the device."""
    depths = max(layout.architecture.depth for layout in layouts)
    layers = np.stack([_layer_rows(layout, tuple(image_shape[2:]), capture, depths) for layout in layouts])
    plan = LaunchPlan(layers, image_shape[0], capture.reduce == "cells", capture.site != "post")
    if plan.channels > MAX_CHANNELS:
        raise NeedsPlainPath(f"a layer has more than {MAX_CHANNELS} channels")
    if max(plan.map_size, 4 * int(np.prod(image_shape))) >= 2**31 or plan.probes >= 2**16:
        raise NeedsPlainPath("one network's maps are too large for the kernels' indices")
    heads = []
    for layout in layouts:
        cnn, padded_width = layout.architecture, layout.slots[-2][1]
        heads.append((cnn.depth - 1, cnn.widths[-1], padded_width, *layout.starts[-3:-1]))
    return plan, upload(layers, device), upload(np.array(heads), device)


@lru_cache(maxsize=2**16)
def _layer_rows(layout: Layout, size: Shape, capture: Capture, depths: int) -> np.ndarray:
    cnn = cast(CnnArchitecture, layout.architecture)
    sizes, inputs, rows = [size, *cnn.map_sizes(size)], [cnn.input_shape[0], *cnn.widths], []
    for depth, layer in enumerate(cnn.layers):
        if layer.activation not in ACTIVATIONS:
            raise NeedsPlainPath(f"the kernels have no {layer.activation}")
        rows.append(
            LayerRow(
                inputs=inputs[depth],
                channels=layer.width,
                kernel=layer.kernel,
                stride=layer.stride,
                padding=layer.padding,
                in_height=sizes[depth][0],
                in_width=sizes[depth][1],
                height=sizes[depth + 1][0],
                width=sizes[depth + 1][1],
                activation=ACTIVATIONS.index(layer.activation),
                residual=-1 if layer.residual is None else layer.residual,
                weight_start=layout.starts[2 * depth],
                bias_start=layout.starts[2 * depth + 1],
                padded_inputs=layout.slots[2 * depth][1],
                padded_kernel=layout.slots[2 * depth][2],
                observed=capture.keeps(depth, cnn.depth) or depth == cnn.depth - 1,  # the head reads the last
            )
        )
    return np.array(rows + [LayerRow()] * (depths - cnn.depth), np.int32)


def _unit_slots(cnn: CnnArchitecture, capture: Capture, channels: int) -> np.ndarray:
    """Return where each kept unit lies among a network's (L, C)."""
    widths = [width if capture.keeps(depth, cnn.depth) else 0 for depth, width in enumerate(cnn.widths)]
    return np.concatenate([depth * channels + np.arange(width) for depth, width in enumerate(widths)])


def _grid_responses(statistics: Tensor, pixels: Tensor) -> Tensor:
    """Turn the kernels' 54 rows, of maps with (B, L) `pixels`, into the 55 of `grid_statistics`."""
    parts = statistics.split([1, 16, 1, 16, 1, 16, 1, 2], 4)
    mean, cell_means, variance, cell_variances, maximum, cell_maxima, minimum, fractions = parts
    count = pixels[:, :, None, None, None].to(statistics.dtype)
    std = (variance * count / (count - 1).clamp(min=1)).clamp(min=TINY).sqrt()
    norm = ((variance + mean.square()) * count).clamp(min=TINY).sqrt()
    cells = [cell_means, cell_variances.clamp(min=MIN_CELL_VARIANCE).sqrt(), cell_maxima]
    return torch.cat([*cells, mean, std, minimum, maximum, norm.log1p(), fractions], 4)


def _apply_heads(networks: ResidentBatch, heads: Tensor, means: Tensor, outputs: int) -> Tensor:
    """Apply each network's linear head to its last layer's share of the (B, L, N, C) `means`."""
    last_depth, width, padded_width, weight_start, bias_start = heads[:, :, None, None].unbind(1)
    pooled = means.take_along_dim(last_depth[..., None], 1)[:, 0]
    channel = torch.arange(means.shape[3], device=means.device)[:, None]
    output, offsets = torch.arange(outputs, device=means.device), networks.offsets[:, None, None]
    is_channel = channel < width
    weight = networks.values[offsets + weight_start + output * padded_width + channel * is_channel]
    return torch.baddbmm(networks.values[offsets + bias_start + output], pooled, weight * is_channel)
