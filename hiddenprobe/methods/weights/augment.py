"""Random changes to training networks, as DWSNets and Neural Graphs make them."""

import math

import torch
from torch import Tensor

from hiddenprobe.methods.weights.settings import AugmentationSettings
from hiddenprobe.networks.batch import NetworkBatch

SHIFT, ANGLE, ZOOM = 0.25, math.pi / 4, 0.2  # the most, either way


def augmented(networks: NetworkBatch, settings: AugmentationSettings, are_inrs: bool) -> NetworkBatch:
    """Return the networks with the random changes that `settings` ask for. Only INRs have inputs to move."""
    if not (settings.move_inputs or settings.noise or settings.entry_dropout):
        return networks

    def change(tensors: list[Tensor]) -> Tensor:
        if settings.move_inputs and are_inrs:
            tensors[:2] = _moved(*tensors[:2])
        return torch.cat([_disturbed(tensor.flatten(1), settings, are_inrs) for tensor in tensors], 1)

    return networks.transformed(change)


def _moved(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first layer of an INR whose picture is shifted, turned and zoomed."""
    shift, angle, zoom = weight.new_empty(len(weight), 4, 1).uniform_(-1, 1).split([2, 1, 1], 1)
    cos, sin = (ANGLE * angle).cos(), (ANGLE * angle).sin()
    turn = torch.cat([torch.cat([cos, -sin], 2), torch.cat([sin, cos], 2)], 1)
    return weight @ turn * (1 + ZOOM * zoom), bias + (weight @ shift)[..., 0] * SHIFT


def _disturbed(values: Tensor, settings: AugmentationSettings, are_inrs: bool) -> Tensor:
    noise = settings.noise * values.std(1, correction=0, keepdim=True)
    if not (are_inrs and settings.constant_inr_noise):
        noise = noise * torch.randn_like(values)
    return (values + noise) * (torch.rand_like(values) >= settings.entry_dropout)
