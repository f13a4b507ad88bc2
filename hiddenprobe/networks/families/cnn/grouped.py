"""CNNs depth by depth, with one grouped convolution per padded shape: few calls, as a GPU wants.

The maps of many networks lie side by side on the channel axis. A layer gathers the true channels of its
input by index and takes zeros for the rest, so a padded channel (whose sigmoid would be 0.5) is never read.
"""

from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.activations import ACTIVATIONS
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.architecture_table import grouped, upload
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture
from hiddenprobe.networks.reductions import no_units, reduce_maps


class _SliceTable:
    """Tensors joined along one axis after a slice of zeros, and which slices belong to each network."""

    def __init__(self, axis: int) -> None:
        self.axis = axis
        self.parts: list[Tensor] = []
        self.indices: dict[int, list[int]] = {}
        self.length = 1
        self.joined: Tensor | None = None

    def add(
        self, part: Tensor, rows: Sequence[int], widths: Sequence[int], padded_width: int | None = None
    ) -> None:
        """Append `part`, which holds `widths` slices for each of `rows`, padded to any `padded_width`."""
        for row, width in zip(rows, widths, strict=True):
            self.indices.setdefault(row, []).extend(range(self.length, self.length + width))
            self.length += padded_width or width
        self.parts.append(part)

    def take(self, rows: Sequence[int | None], widths: Sequence[int]) -> Tensor:
        """Gather each row's slices, cut or filled with zeros to its width. A row of None is all zeros."""
        if self.joined is None:
            shape = list(self.parts[0].shape)
            shape[self.axis] = 1
            self.joined = torch.cat([self.parts[0].new_zeros(shape), *self.parts], self.axis)
            self.parts.clear()
        index: list[int] = []
        for row, width in zip(rows, widths, strict=True):
            row_indices = [] if row is None else self.indices.get(row, [])[:width]
            index += row_indices + [0] * (width - len(row_indices))
        return self.joined.index_select(self.axis, upload(np.array(index, np.int64), self.joined.device))


def run(networks: NetworkBatch, images: Tensor, capture: Capture) -> tuple[Tensor, Tensor]:
    """Return the outputs (B, N, C) and hidden responses (B, U, R, F), in the letters of `Trace`."""
    cnns = cast(list[CnnArchitecture], networks.architectures)
    all_rows = range(len(cnns))
    sizes = [[tuple(images.shape[2:]), *cnn.map_sizes(images.shape[2:])] for cnn in cnns]
    inputs = _SliceTable(1)
    inputs.add(images, [0], [images.shape[1]])
    inputs.indices = dict.fromkeys(all_rows, inputs.indices[0])
    post_activations = {(0, sizes[0][0]): inputs}  # by (layers run so far, map size)
    units, features = _SliceTable(0), _SliceTable(1)
    units.add(no_units(capture, images).permute(1, 2, 0), [], [])

    def role(depth: int, row: int) -> tuple[Shape, str, bool, bool]:
        """Return this layer's map size and activation, and whether it is last and is kept."""
        layers = cnns[row].layers
        is_kept = capture.keeps(depth, len(layers))
        return sizes[row][depth + 1], layers[depth].activation, depth + 1 == len(layers), is_kept

    for depth in range(max(len(cnn.layers) for cnn in cnns)):
        active = [row for row in all_rows if depth < len(cnns[row].layers)]
        pre_activations = _convolve(networks, active, depth, sizes, post_activations)
        for (size, activation, is_last, is_kept), rows in grouped(active, partial(role, depth)).items():
            layers = [cnns[row].layers[depth] for row in rows]
            widths = [layer.width for layer in layers]
            pre = pre_activations[size].take(rows, widths)
            for earlier in sorted({layer.residual for layer in layers if layer.residual is not None}):
                residual_rows = [row if cnns[row].layers[depth].residual == earlier else None for row in rows]
                pre = pre + post_activations[earlier + 1, size].take(residual_rows, widths)
            post = ACTIVATIONS[activation](pre)
            if is_kept:
                units.add(reduce_maps(capture, pre, post).permute(1, 2, 0), rows, widths)
            if is_last:
                features.add(post.mean((2, 3)), rows, widths)
            else:
                post_activations.setdefault((depth + 1, size), _SliceTable(1)).add(post, rows, widths)

    max_units = max(len(units.indices.get(row, [])) for row in all_rows)
    hidden = units.take(all_rows, [max_units] * len(cnns))
    return _heads(networks, features), hidden.view(len(cnns), max_units, *hidden.shape[1:])


def _convolve(
    networks: NetworkBatch,
    active: list[int],
    depth: int,
    sizes: list[list[Shape]],
    post_activations: dict[tuple[int, Shape], _SliceTable],
) -> dict[Shape, _SliceTable]:
    """Run one layer of every active network, before residuals and activations. The key is the map size."""
    cnns = cast(list[CnnArchitecture], networks.architectures)

    def conv_key(row: int) -> tuple[Shape, int, int, Shape]:
        slot, layer = networks.layouts[row].slots[2 * depth], cnns[row].layers[depth]
        # A kernel that grew by zeros needs as much more padding to cover the same pixels.
        return slot, layer.stride, layer.padding + (slot[-1] - layer.kernel) // 2, sizes[row][depth]

    pre_activations: dict[Shape, _SliceTable] = {}
    for (slot, stride, padding, size), rows in grouped(active, conv_key).items():
        maps = post_activations[depth, size].take(rows, [slot[1]] * len(rows))
        weight = networks.stacked_slot(rows, 2 * depth).flatten(0, 1)
        bias = networks.stacked_slot(rows, 2 * depth + 1).flatten()
        pre = functional.conv2d(maps, weight, bias, stride, padding, groups=len(rows))
        widths = [cnns[row].layers[depth].width for row in rows]
        table = pre_activations.setdefault(tuple(pre.shape[2:]), _SliceTable(1))
        table.add(pre, rows, widths, padded_width=slot[0])
    return pre_activations


def _heads(networks: NetworkBatch, features: _SliceTable) -> Tensor:
    """Apply each network's linear head to its pooled features."""
    outputs = _SliceTable(0)
    for slot, rows in grouped(range(len(networks)), lambda row: networks.layouts[row].slots[-2]).items():
        pooled = features.take(rows, [slot[1]] * len(rows)).unflatten(1, (len(rows), -1)).transpose(0, 1)
        weight, bias = networks.stacked_slot(rows, -2), networks.stacked_slot(rows, -1)
        outputs.add(torch.baddbmm(bias[:, None], pooled, weight.mT), rows, [1] * len(rows))
    return outputs.take(range(len(networks)), [1] * len(networks))
