"""MAGEP-NFN (Vo et al., 2025): Monomial-NFN's layers, also given products of the weights that rescale alike.

Tensors are (B, c, J, K), and biases (B, c, J, 1), so that products are taken channel by channel. Layers of
neurons count from 0, and W[s, t] is the product of the weights from layer t to layer s.
"""

import torch
from torch import Tensor, nn

from hiddenprobe.kernels.dropout import Dropout
from hiddenprobe.methods.layers import dropout_mlp, linear
from hiddenprobe.methods.weights.inputs import FourierFeatures
from hiddenprobe.methods.weights.magep.settings import MagepSettings
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.methods.weights.monomial.model import MonomialLayer, equivariant_activation
from hiddenprobe.methods.weights.space import Space, Spaces
from hiddenprobe.methods.weights.symmetry import BySymmetry
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo


class Terms:
    """The products of a network's weights, each divided by the root of the length that it sums over."""

    def __init__(self, space: Space, through: Tensor, after: Tensor) -> None:
        self.top, self.through, self.after = len(space.weights), through, after
        self.b = {layer: bias.mT[..., None] for layer, bias in enumerate(space.biases, 1)}
        self.w = {
            (layer + 1, layer): weight.permute(0, 3, 1, 2).contiguous()
            for layer, weight in enumerate(space.weights)
        }

    def product(self, s: int, t: int) -> Tensor:
        if (s, t) not in self.w:
            self.w[s, t] = _times(self.w[s, s - 1], self.product(s - 1, t))
        return self.w[s, t]

    def round_trips(self, s: int, t: int) -> list[tuple[Tensor, Tensor]]:
        """Return WW and bW at (s, t), each as two factors: from layer t to the outputs, then to layer s."""
        onward = self.product(self.top, t)
        return [(self.product(s, 0), _times(self.through, onward)), (self.b[s], _times(self.after, onward))]

    def between(self, s: int, t: int) -> Tensor:
        """Return (B, J, K, 3 c): W, WW and bW."""
        terms = [self.product(s, t), *(_times(*pair) for pair in self.round_trips(s, t))]
        return torch.cat(terms, 1).permute(0, 2, 3, 1)

    def carried(self, s: int) -> list[Tensor]:
        """Return the earlier biases, each (B, J, c), carried to layer s."""
        return [_times(self.product(s, t), self.b[t])[..., 0].mT for t in range(1, s)]

    def bias_terms(self, s: int) -> Tensor:
        """Return (B, J, n): all that changes as layer s's biases do."""
        return torch.cat([self.b[s][..., 0].mT, *self.carried(s), self.between(s, 0).flatten(2)], 2)

    def invariant(self) -> Tensor:
        traces = [(a * b.mT).mean((2, 3)) for s in range(1, self.top) for a, b in self.round_trips(s, s)]
        ends = [self.between(self.top, 0), torch.stack(self.carried(self.top)).sum(0), self.b[self.top]]
        return torch.cat([*traces, *(term.flatten(1) for term in ends)], 1)


def _times(a: Tensor, b: Tensor) -> Tensor:
    return a @ b * a.shape[-1] ** -0.5


class Invariant(nn.Module):
    def __init__(self, widths: list[int], channels: int, outputs: int) -> None:
        super().__init__()
        inputs, *hidden, last = widths
        self.through, self.after = (nn.Parameter(torch.randn(channels, rows, last)) for rows in (inputs, 1))
        self.out = nn.Linear(channels * (2 * len(hidden) + last * (3 * inputs + 2)), outputs)

    def terms(self, space: Space) -> Terms:
        return Terms(space, self.through, self.after)

    def forward(self, terms: Terms) -> Tensor:
        return self.out(terms.invariant().asinh())  # polynomials of this degree span orders of magnitude


class ProductLayer(nn.Module):
    def __init__(self, widths: list[int], channels: int) -> None:
        super().__init__()
        inputs, *hidden, last = widths
        self.last_bias = Invariant(widths, channels, last * channels)
        self.rows = linear((1 + 3 * inputs) * channels, inputs * channels)
        self.inner = nn.ModuleList(linear(3 * channels, channels) for _ in hidden[1:])
        self.columns = linear(3 * last * channels, last * channels)
        self.biases = nn.ModuleList(
            linear((s + 3 * inputs) * channels, channels) for s in range(1, len(hidden) + 1)
        )

    def forward(self, space: Space) -> Space:
        terms, channels = self.last_bias.terms(space), space.biases[0].shape[2]
        neurons = [terms.bias_terms(s) for s in range(1, terms.top)]
        columns = self.columns(terms.between(terms.top, terms.top - 1).transpose(1, 2).flatten(2))
        weights = [
            self.rows(neurons[0]).unflatten(2, (-1, channels)),
            *(layer(terms.between(s, s - 1)) for s, layer in enumerate(self.inner, 2)),
            columns.unflatten(2, (-1, channels)).transpose(1, 2),
        ]
        biases = [layer(layer_terms) for layer, layer_terms in zip(self.biases, neurons, strict=True)]
        return Space(weights, [*biases, self.last_bias(terms).unflatten(1, (-1, channels))])


class MagepBranch(WeightModel):
    def __init__(self, settings: MagepSettings, zoo: ZooInfo, sign: bool) -> None:
        super().__init__()
        self.spaces, channels = Spaces(zoo, centre=False), settings.channels
        self.fourier = FourierFeatures(1, settings.waves, settings.wave_scale) if settings.waves else None
        self.first = MonomialLayer(self.spaces, 2 * settings.waves or 1, channels, sign, fold=True)
        self.layers = nn.ModuleList(ProductLayer(self.spaces.widths, channels) for _ in range(settings.depth))
        has_sines = any("sine" in activations for activations in zoo.traits.activations)
        self.activation = equivariant_activation(sign, has_sines)
        self.drop = Dropout(settings.dropout)
        self.readout = Invariant(self.spaces.widths, channels, settings.width)
        self.head = nn.Sequential(
            nn.ReLU(), dropout_mlp([settings.width, settings.width, zoo.targets], settings.dropout)
        )

    def forward_features(self, networks: NetworkBatch) -> Tensor:
        space = self.spaces(networks)
        space = self.first(self.spaces.by_entry(space, self.fourier) if self.fourier else space)
        for layer in self.layers:
            space = layer(space).apply(self.activation).apply(self.drop)
        return self.readout(self.readout.terms(space))


class Magep(BySymmetry):
    branch_class = MagepBranch
