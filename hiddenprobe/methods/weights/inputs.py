"""Scale and encode weights before a method reads them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from hiddenprobe.methods.layers import BatchNorm


class Standardise(nn.Module):
    """One mean and one scale for each slot, such as a layer, taken from the train split by `observing`.

    A slot's entries share them, so reordering neurons changes nothing. Without `centre` it only divides,
    which also commutes with rescaling a neuron or flipping its sign.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, slots: int, centre: bool = True) -> None:
        super().__init__()
        self.centre, self.sums = centre, list[Tensor]()
        self.observing = False
        self.register_buffer("mean", torch.zeros(slots))
        self.register_buffer("scale", torch.ones(slots))

    def forward(
        self, values: Tensor, slots: Tensor | int | None = None, real: Tensor | None = None
    ) -> Tensor:
        """Scale the `real` values and zero the others. `slots` broadcast, by default along the last axis."""
        if slots is None:
            slots = torch.arange(len(self.mean), device=values.device)
        if self.observing:
            index = torch.as_tensor(slots, device=values.device).expand_as(values).flatten()
            counted = torch.ones_like(values) if real is None else real.expand_as(values)
            powers = torch.stack([counted * values.double() ** power for power in range(3)]).flatten(1)
            self.sums.append(powers.new_zeros(3, len(self.mean)).index_add_(1, index, powers))
        scaled = (values - self.mean[slots]) / self.scale[slots]
        return scaled if real is None else scaled * real

    def set_scales(self) -> None:
        count, total, squares = torch.stack(self.sums).sum(0)
        mean = total / count.clamp(min=1) * self.centre
        scale = (squares / count.clamp(min=1) - mean.square()).clamp(min=0).sqrt()
        self.mean.copy_(mean)
        self.scale.copy_(scale.where(scale > 1e-6 * mean.abs() + 1e-12, 1))


@contextmanager
def observing(model: nn.Module) -> Iterator[list[Standardise]]:
    """Yield the model's `Standardise` layers, which take their scales from what passes through meanwhile."""
    layers = [module for module in model.modules() if isinstance(module, Standardise)]
    for layer in layers:
        layer.observing = True
    with torch.no_grad():
        yield layers
    for layer in layers:
        if layer.sums:
            layer.set_scales()
        layer.observing, layer.sums = False, []


class FourierFeatures(nn.Module):
    """Sines and cosines of fixed random projections: (..., inputs) -> (..., 2 frequencies)."""

    frequencies: Tensor

    def __init__(self, inputs: int, frequencies: int, scale: float) -> None:
        super().__init__()
        self.register_buffer("frequencies", 2 * math.pi * scale * torch.randn(inputs, frequencies))

    def forward(self, values: Tensor) -> Tensor:
        angles = values @ self.frequencies
        return torch.cat([angles.sin(), angles.cos()], -1)


def with_batch_norm(head: nn.Sequential, wanted: bool) -> nn.Sequential:
    """Return `head`, behind a BatchNorm without parameters if that is wanted.

    What is pooled over a thousand weights differs very little between networks, and a bare head takes
    thousands of steps to notice. Once trained, the norm could be folded into the head's first layer.
    """
    size = next(head.parameters()).shape[1]
    return nn.Sequential(BatchNorm(size, eps=1e-7, affine=False), head) if wanted else head
