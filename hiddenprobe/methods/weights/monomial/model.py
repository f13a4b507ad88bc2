"""Monomial-NFN (Tran et al., 2024): linear layers that mix only entries which rescale alike."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.methods.layers import linear, mlp, run_head
from hiddenprobe.methods.weights.inputs import with_batch_norm
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.methods.weights.monomial.settings import MonomialSettings
from hiddenprobe.methods.weights.nfn.model import NfnBody
from hiddenprobe.methods.weights.nfn.settings import NfnSettings
from hiddenprobe.methods.weights.space import Space, Spaces
from hiddenprobe.methods.weights.symmetry import BySymmetry
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo


class MonomialLayer(nn.Module):
    """An equivariant linear layer. With `fold`, a kernel's positions become channels for good."""

    def __init__(self, spaces: Spaces, inputs: int, outputs: int, sign: bool, fold: bool = False) -> None:
        super().__init__()
        (first, *_, last), before = spaces.widths, spaces.kernels
        after = [1] * len(before) if fold else before
        self.outputs = outputs
        # A sign is its own inverse, so the last hidden layer's biases change as its outgoing weights do.
        self.joined = sign and len(before) > 2
        self.rows = linear((first * before[0] + 1) * inputs, (first * after[0] + 1) * outputs)
        self.inner = nn.ModuleList(
            linear(a * inputs, b * outputs) for a, b in zip(before[1:-1], after[1:-1], strict=True)
        )
        self.biases = nn.ModuleList(linear(inputs, outputs) for _ in range(len(before) - 2 - self.joined))
        self.columns = linear((last + self.joined) * inputs, (last + self.joined) * outputs)
        self.last_bias = nn.Linear(last * inputs, last * outputs)

    def forward(self, space: Space) -> Space:
        (first, *inner, last), biases, size = *space, self.outputs
        rows = self.rows(torch.cat([first.flatten(2), biases[0]], 2))
        columns = last.transpose(1, 2).flatten(2)
        columns = self.columns(torch.cat([columns, biases[-2]] if self.joined else [columns], 2))
        columns = columns.unflatten(2, (-1, size)).transpose(1, 2)
        weights = [
            rows[..., :-size].unflatten(2, (first.shape[2], -1)),
            *(layer(tensor) for layer, tensor in zip(self.inner, inner, strict=True)),
            columns[:, : last.shape[1]],
        ]
        middle = [layer(tensor) for layer, tensor in zip(self.biases, biases[1:], strict=False)]
        if self.joined:
            middle.append(columns[:, -1])
        final = self.last_bias(biases[-1].flatten(1)).unflatten(1, (-1, size))
        return Space(weights, [rows[..., -size:], *middle, final])


def equivariant_activation(sign: bool, has_sines: bool) -> Callable[[Tensor], Tensor]:
    """Return an activation that commutes with a change of sign, or else with one of scale."""
    if not sign:
        return torch.relu
    return torch.sin if has_sines else torch.tanh


class MonomialBranch(WeightModel):
    def __init__(self, settings: MonomialSettings, zoo: ZooInfo, sign: bool) -> None:
        super().__init__()
        self.spaces, self.sign = Spaces(zoo, centre=False), sign
        has_sines = sign and any("sine" in activations for activations in zoo.traits.activations)
        channels = [1, *settings.channels[:-1], 1 if has_sines else settings.channels[-1]]
        self.layers = nn.ModuleList(MonomialLayer(self.spaces, *sizes, sign) for sizes in pairwise(channels))
        self.activation = equivariant_activation(sign, has_sines)
        self.body = None
        if has_sines:  # the sizes of the entries are then the input of an NP network
            self.body = NfnBody(self.body_settings(settings), self.spaces, zoo.targets)
            return
        tensors = 2 * len(self.spaces.kernels)
        self.gains = nn.Parameter(torch.ones(tensors, channels[-1]))
        self.shifts = nn.Parameter(torch.zeros(tensors, channels[-1]))
        head = mlp(self.spaces.pooled * channels[-1], settings.width, settings.width, zoo.targets)
        self.head = with_batch_norm(head, settings.head_norm)

    @staticmethod
    def body_settings(settings: MonomialSettings) -> NfnSettings:
        return NfnSettings(
            channels=settings.np_channels,
            waves=0,
            width=settings.np_width,
            dropout=0,
            head_norm=settings.head_norm,
        )

    def forward_features(self, networks: NetworkBatch) -> Tensor:
        space = self.spaces(networks)
        for layer in self.layers[:-1]:
            space = layer(space).apply(self.activation)
        space = self.layers[-1](space).apply(torch.abs if self.sign else torch.relu)
        if self.body:
            return self.body.encode(space)
        *tensors, last_bias = space.tensors()
        if not self.sign:
            tensors = [functional.normalize(tensor, dim=-1) for tensor in tensors]
        scaled = [
            torch.addcmul(shift, tensor.unflatten(-1, (-1, len(gain))), gain).flatten(-2)
            for tensor, gain, shift in zip([*tensors, last_bias], self.gains, self.shifts, strict=True)
        ]
        return Space(scaled[: len(space.weights)], scaled[len(space.weights) :]).pooled()

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return run_head(self.body.head if self.body else self.head, features, pre_logits)


class Monomial(BySymmetry):
    branch_class = MonomialBranch
