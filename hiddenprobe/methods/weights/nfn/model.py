"""Neural functional networks (Zhou et al., 2023): linear layers that commute with reordering neurons.

NP layers also commute with reordering inputs and outputs, which position codes then tell apart. HNP layers
let those keep their identity.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from hiddenprobe.methods.layers import dropout_mlp, embedding, run_head
from hiddenprobe.methods.weights.inputs import FourierFeatures, with_batch_norm
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.methods.weights.nfn.settings import NfnSettings
from hiddenprobe.methods.weights.space import Space, Spaces
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo

CODE = 13  # channels of a position


def _neurons(space: Space) -> list[Tensor]:
    """Return, for all L + 1 layers, a neuron's mean incoming weight, bias and mean outgoing weight."""
    incoming = [[], *([weight.mean(2), bias] for weight, bias in zip(*space, strict=True))]
    outgoing = [*([weight.mean(1)] for weight in space.weights), []]
    return [torch.cat(before + after, 2) for before, after in zip(incoming, outgoing, strict=True)]


def _neuron_sizes(kernels: Sequence[int]) -> list[int]:
    incoming, outgoing = [0, *(kernel + 1 for kernel in kernels)], [*kernels, 0]
    return [before + after for before, after in zip(incoming, outgoing, strict=True)]


def _means(space: Space) -> Tensor:
    return torch.cat([tensor.flatten(1, -2).mean(1) for tensor in space.tensors()], 1)


class Entries(nn.Module):
    """A layer that updates a weight from itself, the two neurons that it joins, and the whole network."""

    def __init__(self, sizes: Sequence[int], outputs: int) -> None:
        super().__init__()
        self.own, self.row, self.column, self.whole = (nn.Linear(size, outputs) for size in sizes)

    def forward(self, weight: Tensor, rows: Tensor, columns: Tensor, whole: Tensor) -> Tensor:
        entries = self.own(weight)
        by_row = self.row(rows) + self.whole(whole)[:, None]
        return entries + by_row[:, :, None] + self.column(columns)[:, None]


class Vectors(nn.Module):
    """A layer that gives each neuron a vector, from that neuron and the whole network."""

    def __init__(self, neuron_size: int, whole: int, outputs: int) -> None:
        super().__init__()
        self.own, self.whole = nn.Linear(neuron_size, outputs), nn.Linear(whole, outputs)

    def forward(self, neurons: Tensor, whole: Tensor) -> Tensor:
        return self.own(neurons) + self.whole(whole)[:, None]


class NpLayer(nn.Module):
    def __init__(self, spaces: Spaces, inputs: int, outputs: int, learned_positions: bool = False) -> None:
        super().__init__()
        kernels, neurons = spaces.kernels, _neuron_sizes(spaces.kernels)
        whole = sum(kernels) + len(kernels)
        self.weights = nn.ModuleList(
            Entries(
                [inputs * size for size in (kernel, neurons[index + 1], neurons[index], whole)],
                kernel * outputs,
            )
            for index, kernel in enumerate(kernels)
        )
        self.biases = nn.ModuleList(Vectors(inputs * size, inputs * whole, outputs) for size in neurons[1:])
        self.positions = nn.ParameterList()
        if learned_positions:
            first, *_, last = spaces.widths
            shapes = [(first, kernels[0] * inputs), (last, 1, inputs), (last, inputs)]
            self.positions.extend(embedding(*shape) for shape in shapes)

    def forward(self, space: Space) -> Space:
        if self.positions:
            (first, *inner, last), biases, (input_codes, output_codes, bias_codes) = *space, self.positions
            space = Space(
                [first + input_codes, *inner, last + output_codes], [*biases[:-1], biases[-1] + bias_codes]
            )
        neurons, whole = _neurons(space), _means(space)
        weights = [
            layer(space.weights[index], neurons[index + 1], neurons[index], whole)
            for index, layer in enumerate(self.weights)
        ]
        biases = [layer(neurons[index + 1], whole) for index, layer in enumerate(self.biases)]
        return Space(weights, biases)


class HnpLayer(nn.Module):
    """An HNP layer. A linear layer that is given a whole row or column is not also given its mean."""

    def __init__(self, spaces: Spaces, inputs: int, outputs: int) -> None:
        super().__init__()
        kernels, count = spaces.kernels, len(spaces.kernels)
        row, column = spaces.widths[0] * kernels[0], spaces.widths[-1]
        full = _neuron_sizes(kernels)[1:-1]
        full[0] += row
        full[-1] += column
        lean = list(full)
        lean[0] -= kernels[0]
        lean[-1] -= 1
        whole = inputs * (sum(kernels) + count + row + 2 * column)
        self.first = Vectors(inputs * lean[0], whole, row * outputs)
        self.last = Vectors(inputs * lean[-1], whole, column * outputs)
        self.inner = nn.ModuleList(
            Entries(
                [inputs * kernels[index], inputs * full[index], inputs * full[index - 1], whole],
                kernels[index] * outputs,
            )
            for index in range(1, count - 1)
        )
        self.biases = nn.ModuleList(Vectors(inputs * size, whole, outputs) for size in lean)
        self.last_bias = nn.Linear(whole, column * outputs)

    def forward(self, space: Space) -> Space:
        first, *inner, last = space.weights
        rows, columns = first.flatten(2), last.transpose(1, 2).flatten(2)
        whole = torch.cat([_means(space), rows.mean(1), columns.mean(1), space.biases[-1].flatten(1)], 1)
        full = _neurons(space)[1:-1]
        lean = list(full)
        lean[0] = lean[0][..., first.shape[3] :]
        lean[-1] = lean[-1][..., : -last.shape[3]]
        for neurons in (full, lean):
            neurons[0] = torch.cat([neurons[0], rows], 2)
            neurons[-1] = torch.cat([neurons[-1], columns], 2)
        weights = [
            self.first(lean[0], whole).unflatten(2, (first.shape[2], -1)),
            *(
                layer(inner[index], full[index + 1], full[index], whole)
                for index, layer in enumerate(self.inner)
            ),
            self.last(lean[-1], whole).unflatten(2, (last.shape[1], -1)).transpose(1, 2),
        ]
        biases = [layer(layer_neurons, whole) for layer, layer_neurons in zip(self.biases, lean, strict=True)]
        return Space(weights, [*biases, self.last_bias(whole).unflatten(1, (last.shape[1], -1))])


def _with_codes(space: Space, kernels: Sequence[int]) -> Space:
    """Append the position of an entry's input or output neuron, and zeros where it has neither."""

    def code(count: int) -> Tensor:
        like = space.biases[0]
        position = torch.linspace(-1, 1, count, dtype=like.dtype, device=like.device)[:, None]
        angles = math.pi * position * torch.linspace(1, 5, CODE // 2, dtype=like.dtype, device=like.device)
        return torch.cat([position, angles.sin(), angles.cos()], 1)

    def joined(tensor: Tensor, tensor_code: Tensor) -> Tensor:
        return torch.cat([tensor, tensor_code.expand(*tensor.shape[:-1], CODE)], -1)

    inputs, outputs, no_code = code(space.weights[0].shape[2]), code(space.biases[-1].shape[1]), 0 * code(1)
    codes = [inputs[:, None], *[no_code] * (len(kernels) - 2), outputs[:, None, None]]
    weights = [
        joined(weight.unflatten(3, (positions, -1)), tensor_code).flatten(3)
        for weight, positions, tensor_code in zip(space.weights, kernels, codes, strict=True)
    ]
    biases = [joined(bias, no_code) for bias in space.biases[:-1]]
    return Space(weights, [*biases, joined(space.biases[-1], outputs)])


class NfnBody(nn.Module):
    """Equivariant layers and the invariant head, on a Space of one channel."""

    def __init__(self, settings: NfnSettings, spaces: Spaces, targets: int) -> None:
        super().__init__()
        self.by_entry, self.kernels = spaces.by_entry, spaces.kernels
        self.fourier = FourierFeatures(1, settings.waves, settings.wave_scale) if settings.waves else None
        self.codes = not settings.hidden_only and settings.positions == "waves"
        channels = [(2 * settings.waves or 1) + (CODE if self.codes else 0), *settings.channels]
        layer_class = HnpLayer if settings.hidden_only else partial(NpLayer, learned_positions=not self.codes)
        self.layers = nn.ModuleList(layer_class(spaces, *sizes) for sizes in pairwise(channels))
        head = dropout_mlp([spaces.pooled * channels[-1], *[settings.width] * 2, targets], settings.dropout)
        self.head = with_batch_norm(head, settings.head_norm)

    def encode(self, space: Space) -> Tensor:
        """Return the invariant features that `head` takes."""
        space = self.by_entry(space, self.fourier) if self.fourier else space
        space = _with_codes(space, self.kernels) if self.codes else space
        for layer in self.layers:
            space = layer(space).apply(torch.relu)
        return space.pooled()


class Nfn(WeightModel, nn.Sequential):
    """A `Spaces` and a `Body`, which a stored predictor names "0" and "1"."""

    def __init__(self, settings: NfnSettings, zoo: ZooInfo) -> None:
        spaces = Spaces(zoo, settings.standardise)
        super().__init__(spaces, NfnBody(settings, spaces, zoo.targets))

    def forward_features(self, networks: NetworkBatch) -> Tensor:
        return cast(NfnBody, self[1]).encode(self[0](networks))

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Tensor:
        return run_head(cast(NfnBody, self[1]).head, features, pre_logits)
