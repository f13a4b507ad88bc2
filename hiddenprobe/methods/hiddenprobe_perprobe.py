"""HiddenProbe's per-probe form for INRs, which is in the authors' code and not in the paper.

Neurons are pooled for each probe apart, so it cannot relate one neuron's responses to different probes.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.methods.base import Shapes
from hiddenprobe.methods.parts import mlp
from hiddenprobe.methods.probing_settings import PerProbeSettings
from hiddenprobe.networks.batch import upload
from hiddenprobe.networks.trace import Trace

RANK = 8
CHANNELS = 16


class Factored(nn.Module):
    """An affine map whose matrix is a product of two thin ones, split from a Xavier draw by its SVD."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        left, values, right = torch.linalg.svd(nn.init.xavier_uniform_(torch.empty(outputs, inputs)), False)
        used = min(RANK, len(values))
        u, v = torch.zeros(outputs, RANK), torch.randn(inputs, RANK) / inputs**0.5
        u[:, :used], v[:, :used] = (side[:, :used] * values[:used].sqrt() for side in (left, right.T))
        self.u, self.v = nn.Parameter(u), nn.Parameter(v)
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-(inputs**-0.5), inputs**-0.5))

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.u @ self.v.T, self.bias)


class LayerEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second, self.last = (
            Factored(1, CHANNELS),
            Factored(CHANNELS, CHANNELS),
            Factored(CHANNELS, 2),
        )

    def forward(self, responses: Tensor, shares: Tensor) -> Tensor:
        """(B, K, N) responses, and each neuron's (B, K) share of the mean -> (B, N, 2)."""
        encoded = self.second(self.first(responses[..., None]).relu()).relu()
        return self.last(torch.einsum("bk,bknc->bnc", shares.to(encoded.dtype), encoded))


class PerProbe(nn.Module):
    def __init__(self, settings: PerProbeSettings, shapes: Shapes) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(LayerEncoder() for _ in shapes.layers)
        self.each = mlp(2 * len(shapes.layers) + shapes.outputs, 256, 4)
        self.head = mlp(4 * shapes.probes, *[settings.width] * 5, shapes.zoo.targets)

    def forward(self, trace: Trace) -> Tensor:
        hidden, host_widths, _ = trace.by_layer()
        widths = upload(host_widths, hidden.device)[..., None]
        shares = (torch.arange(hidden.shape[2], device=hidden.device) < widths).to(
            hidden.dtype
        ) / widths.clamp(min=1)
        # A layer that a network lacks reads as zeros.
        features = [
            encoder(hidden[:, slot, :, :, 0], shares[:, slot]) * (widths[:, slot, None] > 0)
            if slot < hidden.shape[1]
            else hidden.new_zeros(*trace.output.shape[:2], 2)
            for slot, encoder in enumerate(self.encoders)
        ]
        return self.head(self.each(torch.cat([*features, trace.output], 2)).flatten(1))
