"""CNNs depth by depth, with one grouped convolution per padded shape: few calls, as a GPU wants.

The maps of many networks lie side by side on the channel axis. A layer gathers the true channels of its
input by index and takes zeros for the rest, so a padded channel (whose sigmoid would be 0.5) is never read.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.networks.activations import ACTIVATIONS
from hiddenprobe.networks.architecture import Shape
from hiddenprobe.networks.batch import NetworkBatch, grouped, upload
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture
from hiddenprobe.networks.reductions import no_units, reduce_maps


class _Pool:
    """Tensors joined along one axis behind a slice of zeros, with the indices that each network owns."""

    def __init__(self, axis: int) -> None:
        self.axis = axis
        self.parts: list[Tensor] = []
        self.owned: dict[int, list[int]] = {}
        self.length = 1
        self.joined: Tensor | None = None

    def add(self, part: Tensor, rows: Sequence[int], widths: Sequence[int], pitch: int | None = None) -> None:
        """Row i owns the next `widths[i]` indices of `part`, and `pitch` apart when they are padded."""
        for row, width in zip(rows, widths, strict=True):
            self.owned.setdefault(row, []).extend(range(self.length, self.length + width))
            self.length += pitch or width
        self.parts.append(part)

    def take(self, rows: Sequence[int | None], widths: Sequence[int]) -> Tensor:
        """Each row's slices, cut or filled with zeros to its width."""
        if self.joined is None:
            shape = list(self.parts[0].shape)
            shape[self.axis] = 1
            self.joined = torch.cat([self.parts[0].new_zeros(shape), *self.parts], self.axis)
            self.parts.clear()
        index: list[int] = []
        for row, width in zip(rows, widths, strict=True):
            own = [] if row is None else self.owned.get(row, [])[:width]
            index += own + [0] * (width - len(own))
        return self.joined.index_select(self.axis, upload(np.array(index, np.int64), self.joined.device))


def run(networks: NetworkBatch, images: Tensor, capture: Capture) -> tuple[Tensor, Tensor]:
    cnns = cast(list[CnnArchitecture], networks.architectures)
    everyone = range(len(cnns))
    sizes = [[tuple(images.shape[2:]), *cnn.map_sizes(images.shape[2:])] for cnn in cnns]
    source = _Pool(1)
    source.add(images, [0], [images.shape[1]])
    source.owned = dict.fromkeys(everyone, source.owned[0])
    posts = {(0, sizes[0][0]): source}  # by (layers run so far, map size)
    units, features = _Pool(0), _Pool(1)
    units.add(no_units(capture, images).permute(1, 2, 0), [], [])

    for depth in range(max(len(cnn.layers) for cnn in cnns)):
        active = [row for row in everyone if depth < len(cnns[row].layers)]
        pres = _convolve(networks, active, depth, sizes, posts)
        for (size, activation, last, kept), rows in _by_role(cnns, active, depth, sizes, capture).items():
            layers = [cnns[row].layers[depth] for row in rows]
            widths = [layer.width for layer in layers]
            pre = pres[size].take(rows, widths)
            for earlier in sorted({layer.residual for layer in layers if layer.residual is not None}):
                joins = [row if cnns[row].layers[depth].residual == earlier else None for row in rows]
                pre = pre + posts[earlier + 1, size].take(joins, widths)
            post = ACTIVATIONS[activation](pre)
            if kept:
                units.add(reduce_maps(capture, pre, post).permute(1, 2, 0), rows, widths)
            if last:
                features.add(post.mean((2, 3)), rows, widths)
            else:
                posts.setdefault((depth + 1, size), _Pool(1)).add(post, rows, widths)

    most = max(len(units.owned.get(row, [])) for row in everyone)
    hidden = units.take(everyone, [most] * len(cnns))
    return _heads(networks, features), hidden.view(len(cnns), most, *hidden.shape[1:])


def _by_role(
    cnns: list[CnnArchitecture], active: list[int], depth: int, sizes: list[list[Shape]], capture: Capture
) -> dict[tuple[Shape, str, bool, bool], list[int]]:
    def role(row: int) -> tuple[Shape, str, bool, bool]:
        layers = cnns[row].layers
        kept = capture.keeps(depth, len(layers))
        return sizes[row][depth + 1], layers[depth].activation, depth + 1 == len(layers), kept

    return grouped(active, role)


def _convolve(
    networks: NetworkBatch,
    active: list[int],
    depth: int,
    sizes: list[list[Shape]],
    posts: dict[tuple[int, Shape], _Pool],
) -> dict[Shape, _Pool]:
    """One layer of every active network, before residuals and activations, by map size."""
    cnns = cast(list[CnnArchitecture], networks.architectures)

    def call(row: int) -> tuple[Shape, int, int, Shape]:
        slot, layer = networks.layouts[row].slots[2 * depth], cnns[row].layers[depth]
        # A kernel that grew by zeros needs as much more padding to cover the same pixels.
        return slot, layer.stride, layer.padding + (slot[-1] - layer.kernel) // 2, sizes[row][depth]

    pres: dict[Shape, _Pool] = {}
    for (slot, stride, padding, size), rows in grouped(active, call).items():
        maps = posts[depth, size].take(rows, [slot[1]] * len(rows))
        weight = networks.stacked_slot(rows, 2 * depth).flatten(0, 1)
        bias = networks.stacked_slot(rows, 2 * depth + 1).flatten()
        pre = functional.conv2d(maps, weight, bias, stride, padding, groups=len(rows))
        widths = [cnns[row].layers[depth].width for row in rows]
        pres.setdefault(tuple(pre.shape[2:]), _Pool(1)).add(pre, rows, widths, pitch=slot[0])
    return pres


def _heads(networks: NetworkBatch, features: _Pool) -> Tensor:
    outputs = _Pool(0)
    for slot, rows in grouped(range(len(networks)), lambda row: networks.layouts[row].slots[-2]).items():
        pooled = features.take(rows, [slot[1]] * len(rows)).unflatten(1, (len(rows), -1)).transpose(0, 1)
        weight, bias = networks.stacked_slot(rows, -2), networks.stacked_slot(rows, -1)
        outputs.add(torch.baddbmm(bias[:, None], pooled, weight.mT), rows, [1] * len(rows))
    return outputs.take(range(len(networks)), [1] * len(networks))
