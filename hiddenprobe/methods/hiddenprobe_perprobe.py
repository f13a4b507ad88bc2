"""HiddenProbe's per-probe form for INRs, which is in the authors' code and not in the paper.

Neurons are pooled for each probe apart, so it cannot relate one neuron's responses to different probes.
"""

import torch
from torch import Tensor, nn

from hiddenprobe.methods.base import Shapes
from hiddenprobe.methods.parts import mlp
from hiddenprobe.methods.probing_settings import PerProbeSettings
from hiddenprobe.networks.batch import upload
from hiddenprobe.networks.trace import Trace

RANK = 8
CHANNELS = 16
FAR = 1e15  # where a line that is flat is taken to cross zero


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

    def matrix(self) -> Tensor:
        return self.u @ self.v.T


class LayerEncoder(nn.Module):
    """A ReLU network on one number, averaged over a layer's neurons.

    Such a network is piecewise linear, with fewer than 300 pieces. Each response looks up the line of its
    piece, which gives the same values and gradients as 16 channels apiece would, at a fraction of the cost.
    """

    def __init__(self) -> None:
        super().__init__()
        self.first = Factored(1, CHANNELS)
        self.second, self.last = Factored(CHANNELS, CHANNELS), Factored(CHANNELS, 2)

    def forward(self, responses: Tensor, shares: Tensor) -> Tensor:
        """(B, K, N) responses, and each neuron's (B, K) share of the mean -> (B, N, 2)."""
        with torch.autocast("cuda" if responses.is_cuda else "cpu", enabled=False):
            knots, lines = self._pieces()
            piece = torch.bucketize(responses.detach().contiguous(), knots).view(1, -1)
            slopes, intercepts = lines.gather(1, piece.expand(4, -1)).view(2, 2, *responses.shape)
            values = torch.addcmul(intercepts, slopes, responses)
            return (shares[:, None] @ values)[:, :, 0].permute(1, 2, 0) + self.last.bias

    def _pieces(self) -> tuple[Tensor, Tensor]:
        """The sorted knots, and (4, pieces): the two slopes and the two intercepts of each piece."""
        first = torch.stack([self.first.matrix()[:, 0], self.first.bias])
        second = self.second.matrix().T
        shift = torch.stack([torch.zeros_like(self.second.bias), self.second.bias])[:, None]

        def active(lines: Tensor, knots: Tensor) -> Tensor:
            ends = torch.cat([knots[:1] - 1 - knots[:1].abs(), knots, knots[-1:] + 1 + knots[-1:].abs()])
            return lines[0] * (ends[1:] + ends[:-1])[:, None] / 2 + lines[1] > 0

        def inner(knots: Tensor) -> Tensor:
            """(2, pieces, CHANNELS): the second layer's lines, before its ReLU."""
            return (first[:, None] * active(first, knots)) @ second + shift

        def roots(*lines: Tensor) -> Tensor:
            # A root that lies outside its own piece only splits another piece in two, which does no harm.
            found = torch.cat([(-each[1] / each[0]).flatten() for each in lines])
            return found.nan_to_num().clamp(-FAR, FAR).sort().values

        with torch.no_grad():
            knots = roots(first, inner(roots(first)))
        lines = inner(knots)
        return knots, ((lines * active(lines, knots)) @ self.last.matrix().T).mT.flatten(0, 1)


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
