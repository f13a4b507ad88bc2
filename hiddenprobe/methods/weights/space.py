"""A batch as stacked tensors, at one shape for the whole zoo.

Letters, here and in the methods that use it: B networks, L layers, a layer's J outputs and K inputs, and a
kernel's P positions. Every entry carries a vector of c channels.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.weights.inputs import Standardise
from hiddenprobe.networks.architecture import Architecture, Shape
from hiddenprobe.networks.batch import NetworkBatch, upload
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.properties import tensor_positions


class Stack(nn.Module):
    """Each of the zoo's tensors as (B, ...), with zeros where a network is smaller or lacks it."""

    def __init__(self, zoo: ZooInfo, exact: bool = False) -> None:
        super().__init__()
        self.shapes, self.exact = zoo.envelope, exact

    def check_compatible(self, architecture: Architecture) -> None:
        own = architecture.tensors()
        if len(own) > len(self.shapes) or (self.exact and len(own) < len(self.shapes)):
            raise InputError(f"it has {len(own)} tensors, where the zoo's largest has {len(self.shapes)}")
        for (name, shape), place in zip(
            own.items(), tensor_positions(architecture, len(self.shapes)), strict=True
        ):
            room = self.shapes[place]
            if len(shape) != len(room) or (shape if self.exact else tuple(map(max, shape, room))) != room:
                raise InputError(f"its '{name}' has shape {shape}, and this method was built for {room}")

    def forward(self, networks: NetworkBatch) -> list[Tensor]:
        groups, stacks = networks.alike(), []
        for rows, architecture, tensors in groups:
            own = dict(zip(tensor_positions(architecture, len(self.shapes)), tensors, strict=True))
            stacks.append(
                [
                    _grown(own[place], shape) if place in own else tensors[0].new_zeros(len(rows), *shape)
                    for place, shape in enumerate(self.shapes)
                ]
            )
        if len(stacks) == 1:
            return stacks[0]
        order = upload(np.argsort(np.concatenate([rows for rows, _, _ in groups])), networks.values.device)
        return [torch.cat(parts).index_select(0, order) for parts in zip(*stacks, strict=True)]


def _grown(tensor: Tensor, shape: Shape) -> Tensor:
    spare = [room - side for room, side in zip(shape, tensor.shape[1:], strict=True)]
    margins = [(0, each) if axis < 2 else (each // 2, each - each // 2) for axis, each in enumerate(spare)]
    return (
        functional.pad(tensor, [side for pair in reversed(margins) for side in pair])
        if any(spare)
        else tensor
    )


class Space(NamedTuple):
    """The weights and biases of dense or convolutional layers. A kernel is folded into the channels."""

    weights: list[Tensor]  # (B, J, K, P c)
    biases: list[Tensor]  # (B, J, c)

    def each(self, function: Callable[[Tensor], Tensor]) -> "Space":
        return Space([*map(function, self.weights)], [*map(function, self.biases)])

    def tensors(self) -> Iterator[Tensor]:
        return iter([*self.weights, *self.biases])

    def pooled(self, pool: Callable[[Tensor, tuple[int, ...]], Tensor] = torch.mean) -> Tensor:
        """(B, n): every tensor pooled over its hidden neurons, which no reordering of them then changes."""
        first, *inner, last = self.weights
        parts = [pool(first, (1,)), *(pool(each, (1, 2)) for each in inner), pool(last, (2,))]
        parts += [*(pool(each, (1,)) for each in self.biases[:-1]), self.biases[-1]]
        return torch.cat([part.flatten(1) for part in parts], 1)


class Spaces(nn.Module):
    """Networks of one shape -> a Space with one channel, and each tensor scaled by the train split."""

    def __init__(self, zoo: ZooInfo, standardise: bool = True, centre: bool = True) -> None:
        super().__init__()
        self.stack = Stack(zoo, exact=True)
        self.scale = Standardise(len(zoo.envelope), centre) if standardise else None
        weights = zoo.envelope[::2]
        self.widths = [weights[0][1], *(shape[0] for shape in weights)]  # of L + 1 layers of neurons
        self.kernels = [math.prod(shape[2:]) for shape in weights]
        # The vectors of channels that `Space.pooled` leaves.
        first, *inner, _ = self.kernels
        self.pooled = self.widths[0] * first + sum(inner) + len(weights) - 1 + 2 * self.widths[-1]

    def check_compatible(self, architecture: Architecture) -> None:
        self.stack.check_compatible(architecture)

    def forward(self, networks: NetworkBatch) -> Space:
        tensors = self.stack(networks)
        if self.scale:
            tensors = [self.scale(tensor, slot) for slot, tensor in enumerate(tensors)]
        return Space(
            [each.reshape(*each.shape[:3], -1) for each in tensors[::2]],
            [each[..., None] for each in tensors[1::2]],
        )

    def by_entry(self, space: Space, function: Callable[[Tensor], Tensor]) -> Space:
        """Apply `function` to each entry's own channels, those of a kernel's positions apart."""
        weights = [
            function(weight.unflatten(-1, (positions, -1))).flatten(-2)
            for weight, positions in zip(space.weights, self.kernels, strict=True)
        ]
        return Space(weights, [*map(function, space.biases)])


def chain(channels: Sequence[int], layer: Callable[[int, int], nn.Module]) -> nn.ModuleList:
    return nn.ModuleList(layer(*pair) for pair in pairwise(channels))
