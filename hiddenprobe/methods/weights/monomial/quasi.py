"""Monomial-NFN Quasi: the last monomial layer also rescales each neuron by a learned factor near 1."""

from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.methods.weights.monomial.model import MonomialBranch, MonomialLayer
from hiddenprobe.methods.weights.monomial.settings import MonomialQuasiSettings, MonomialSettings
from hiddenprobe.methods.weights.nfn.settings import HnpSettings
from hiddenprobe.methods.weights.quasi import seven_statistics, xavier
from hiddenprobe.methods.weights.space import Space
from hiddenprobe.methods.weights.symmetry import BySymmetry
from hiddenprobe.zoo.info import ZooInfo

WIDTH = 32


class Scales(nn.Module):
    """A map from (B, c, inputs) descriptors to (B, neurons, c) factors."""

    def __init__(self, inputs: int, neurons: int, epsilon: float) -> None:
        super().__init__()
        self.encode = nn.Sequential(xavier(inputs, WIDTH), nn.LayerNorm(WIDTH), nn.GELU())
        self.gate, self.angles = xavier(WIDTH, WIDTH), xavier(WIDTH, neurons)
        self.epsilon = nn.Parameter(torch.tensor([epsilon]))

    def forward(self, descriptors: Tensor) -> Tensor:
        hidden = self.encode(descriptors)
        return 1 + self.epsilon * self.angles(hidden * self.gate(hidden).sigmoid()).sin().mT


class QuasiLayer(nn.Module):
    """A monomial layer, and the factors of each hidden layer. For sines, a layer's depend on it alone."""

    def __init__(self, layer: MonomialLayer, inputs: int, hidden_widths: list[int], has_sines: bool) -> None:
        super().__init__()
        self.layer, self.inputs, self.has_sines = layer, inputs, has_sines
        self.mixes = nn.ModuleList(xavier(inputs, layer.outputs) for _ in hidden_widths)
        size, epsilon = (14, 0.1) if has_sines else (16 * len(hidden_widths), 0.01)
        self.scales = nn.ModuleList(Scales(size, width, epsilon) for width in hidden_widths)

    def _describe(self, mix: nn.Module, weight: Tensor, bias: Tensor) -> Tensor:
        """Return (B, c, 14 or 16) for one layer's incoming weights and its biases."""
        weights, biases = (mix(tensor.reshape(len(tensor), -1, self.inputs)).mT for tensor in (weight, bias))
        parts = [seven_statistics(weights), seven_statistics(biases)]
        if not self.has_sines:
            average = weights.mean(1, keepdim=True)
            spread = _lower_median((average - _lower_median(average)).abs())
            overall = torch.cat([average.mean(2, keepdim=True), spread], 2)
            parts.append(overall.expand(-1, weights.shape[1], -1))
        descriptor = torch.cat(parts, 2)
        return functional.layer_norm(descriptor, descriptor.shape[2:])

    def forward(self, space: Space) -> Space:
        descriptors = list(map(self._describe, self.mixes, space.weights, space.biases))
        if not self.has_sines:
            descriptors = [torch.cat(descriptors, 2)] * len(descriptors)
        weights, biases = self.layer(space)
        weights = [weight.unflatten(3, (-1, self.layer.outputs)) for weight in weights]
        for depth, (scales, descriptor) in enumerate(zip(self.scales, descriptors, strict=True)):
            factors = scales(descriptor)
            weights[depth] = weights[depth] * factors[:, :, None, None]
            biases[depth] = biases[depth] * factors
            weights[depth + 1] = weights[depth + 1] / factors[:, None, :, None]
        return Space([weight.flatten(3) for weight in weights], biases)


def _lower_median(values: Tensor) -> Tensor:
    return values.sort(-1).values[..., (values.shape[-1] - 1) // 2, None]


class QuasiBranch(MonomialBranch):
    def __init__(self, settings: MonomialQuasiSettings, zoo: ZooInfo, sign: bool) -> None:
        super().__init__(settings, zoo, sign)
        last, inputs = cast(MonomialLayer, self.layers[-1]), (1, *settings.channels)[-2]
        self.layers[-1] = QuasiLayer(last, inputs, self.spaces.widths[1:-1], has_sines=self.body is not None)

    @staticmethod
    def body_settings(settings: MonomialSettings) -> HnpSettings:
        shared = settings.model_dump(include={"waves", "wave_scale", "dropout", "head_norm"})
        return HnpSettings(channels=settings.np_channels, width=settings.np_width, **shared)


class MonomialQuasi(BySymmetry):
    branch_class = QuasiBranch
