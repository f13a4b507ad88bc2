"""A batch as stacked tensors, at one shape for the whole zoo.

Letters, here and in the methods that use it: B networks, L layers, a layer's J outputs and K inputs, and a
kernel's P positions. Every entry carries a vector of c channels.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.weights.inputs import Standardise
from hiddenprobe.methods.weights.settings import LAYERED_FAMILIES
from hiddenprobe.networks.architecture import Architecture, Shape
from hiddenprobe.networks.architecture_table import upload
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.properties import tensor_positions


def check_layered(zoo: ZooInfo, view: str) -> None:
    if zoo.family.name not in LAYERED_FAMILIES:
        raise InputError(f"the view {view} reads MLPs and CNNs, and not the family {zoo.family.name}.")


class Stack(nn.Module):
    """A reader of each of the zoo's tensors as (B, ...), with zeros where a network has less or none."""

    def __init__(self, zoo: ZooInfo, exact: bool = False) -> None:
        super().__init__()
        self.shapes, self.exact = zoo.envelope, exact

    def check_compatible(self, architecture: Architecture) -> None:
        shapes = architecture.tensors()
        if len(shapes) > len(self.shapes) or (self.exact and len(shapes) < len(self.shapes)):
            raise InputError(f"it has {len(shapes)} tensors, where the zoo's largest has {len(self.shapes)}")
        slots = tensor_positions(architecture, len(self.shapes))
        for (name, shape), slot in zip(shapes.items(), slots, strict=True):
            built_for = self.shapes[slot]
            padded = shape if self.exact else tuple(map(max, shape, built_for))
            if len(shape) != len(built_for) or padded != built_for:
                raise InputError(f"its '{name}' has shape {shape}, and this method was built for {built_for}")

    def forward(self, networks: NetworkBatch) -> list[Tensor]:
        groups, stacks = networks.by_shape(), []
        for rows, architecture, tensors in groups:
            by_slot = dict(zip(tensor_positions(architecture, len(self.shapes)), tensors, strict=True))
            stack = []
            for slot, shape in enumerate(self.shapes):
                if slot in by_slot:
                    stack.append(_padded_to(by_slot[slot], shape))
                else:
                    stack.append(tensors[0].new_zeros(len(rows), *shape))
            stacks.append(stack)
        if len(stacks) == 1:
            return stacks[0]
        order = upload(np.argsort(np.concatenate([rows for rows, _, _ in groups])), networks.values.device)
        return [
            torch.cat(groups_of_slot).index_select(0, order) for groups_of_slot in zip(*stacks, strict=True)
        ]


def _padded_to(tensor: Tensor, shape: Shape) -> Tensor:
    spare = [target_side - side for target_side, side in zip(shape, tensor.shape[1:], strict=True)]
    if not any(spare):
        return tensor
    margins = [
        (0, extra) if axis < 2 else (extra // 2, extra - extra // 2) for axis, extra in enumerate(spare)
    ]
    return functional.pad(tensor, [side for pair in reversed(margins) for side in pair])


class Space(NamedTuple):
    """The weights and biases of dense or convolutional layers. A kernel is folded into the channels."""

    weights: list[Tensor]  # (B, J, K, P c)
    biases: list[Tensor]  # (B, J, c)

    def apply(self, function: Callable[[Tensor], Tensor]) -> "Space":
        return Space([*map(function, self.weights)], [*map(function, self.biases)])

    def tensors(self) -> Iterator[Tensor]:
        return iter([*self.weights, *self.biases])

    def pooled(self, pool: Callable[[Tensor, tuple[int, ...]], Tensor] = torch.mean) -> Tensor:
        """Return (B, n): every tensor pooled over its hidden neurons, so that their order does not matter."""
        first, *inner, last = self.weights
        pooled = [pool(first, (1,)), *(pool(weight, (1, 2)) for weight in inner), pool(last, (2,))]
        pooled += [*(pool(bias, (1,)) for bias in self.biases[:-1]), self.biases[-1]]
        return torch.cat([tensor.flatten(1) for tensor in pooled], 1)


class Spaces(nn.Module):
    """A reader of networks of one shape as a Space of one channel, each tensor scaled by the train split.

    With `per_entry`, every weight has a mean and a scale of its own.
    """

    def __init__(
        self, zoo: ZooInfo, standardise: bool = True, centre: bool = True, per_entry: bool = False
    ) -> None:
        super().__init__()
        check_layered(zoo, "Spaces")
        if not zoo.traits.uniform:
            raise InputError("the view Spaces needs networks of one shape. Use Stack or Graphs.")
        self.stack = Stack(zoo, exact=True)
        self.per_entry, self.sizes = per_entry, [math.prod(shape) for shape in zoo.envelope]
        slots = sum(self.sizes) if per_entry else len(self.sizes)
        self.scale = Standardise(slots, centre) if standardise else None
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
        if self.scale and self.per_entry:
            scaled = self.scale(torch.cat([tensor.flatten(1) for tensor in tensors], 1)).split(self.sizes, 1)
            tensors = [flat.reshape(tensor.shape) for flat, tensor in zip(scaled, tensors, strict=True)]
        elif self.scale:
            tensors = [self.scale(tensor, slot) for slot, tensor in enumerate(tensors)]
        return Space(
            [tensor.reshape(*tensor.shape[:3], -1) for tensor in tensors[::2]],
            [tensor[..., None] for tensor in tensors[1::2]],
        )

    def by_entry(self, space: Space, function: Callable[[Tensor], Tensor]) -> Space:
        """Apply `function` to each entry's own channels, those of a kernel's positions apart."""
        weights = [
            function(weight.unflatten(-1, (positions, -1))).flatten(-2)
            for weight, positions in zip(space.weights, self.kernels, strict=True)
        ]
        return Space(weights, [*map(function, space.biases)])
