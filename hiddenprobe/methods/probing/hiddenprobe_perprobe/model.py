"""HiddenProbe's per-probe form for INRs, which is in the authors' code and not in the paper.

Neurons are pooled for each probe apart, so it cannot relate one neuron's responses to different probes.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.methods.base import Model, Shapes
from hiddenprobe.methods.layers import PerProbeMlp, mlp
from hiddenprobe.methods.probing.hiddenprobe_perprobe.settings import PerProbeSettings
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


class _MeanOfLines(torch.autograd.Function):
    """(2, B, N): the lines that (B, K, N) responses lie on, evaluated there and averaged over K."""

    @staticmethod
    def forward(ctx: Any, lines: Tensor, piece: Tensor, responses: Tensor, shares: Tensor) -> Tensor:
        piece = piece.view(1, -1).expand(4, -1)
        slopes, intercepts = lines.gather(1, piece).view(2, 2, *responses.shape)
        ctx.save_for_backward(lines, piece, responses, shares, slopes)
        return intercepts.addcmul_(slopes, responses).mul_(shares).sum(2)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        lines, piece, responses, shares, slopes = ctx.saved_tensors
        of_slopes, of_intercepts = both = slopes.new_empty(2, *slopes.shape)
        torch.mul(grad.contiguous()[:, :, None], shares, out=of_intercepts)
        torch.mul(of_intercepts, responses, out=of_slopes)
        of_responses = (slopes[0] * of_intercepts[0]).addcmul_(slopes[1], of_intercepts[1])
        return torch.zeros_like(lines).scatter_add_(1, piece, both.view(4, -1)), None, of_responses, None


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
            responses = responses.contiguous()
            piece = torch.bucketize(responses.detach(), knots)
            return (
                _MeanOfLines.apply(lines, piece, responses, shares[..., None]).permute(1, 2, 0)
                + self.last.bias
            )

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

        def roots(lines: Tensor) -> Tensor:
            return (-lines[1] / lines[0]).nan_to_num().clamp(-FAR, FAR)

        with torch.no_grad():
            outer = roots(first).sort().values
            further = roots(inner(outer))
            # A root outside its own piece only splits another in two. That does no harm, and keeps a GPU's
            # shapes fixed, but a CPU finds the piece sooner among fewer.
            if further.is_cpu:
                ends = functional.pad(outer, (1, 1), value=FAR)[:, None]
                ends[0] = -FAR
                further = further[(ends[:-1] <= further) & (further <= ends[1:])]
            knots = torch.cat([outer, further.flatten()]).sort().values
        lines = inner(knots)
        return knots, ((lines * active(lines, knots)) @ self.last.matrix().T).mT.flatten(0, 1)


class PerProbe(Model):
    def __init__(self, settings: PerProbeSettings, shapes: Shapes) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(LayerEncoder() for _ in shapes.layers)
        self.each = PerProbeMlp(2 * len(shapes.layers) + shapes.outputs, 4)
        self.head = mlp(4 * shapes.probes, *[settings.width] * 5, shapes.targets)

    def forward_features(self, trace: Trace) -> Tensor:
        hidden, host_widths, _ = trace.by_layer()
        widths = upload(host_widths, hidden.device)[..., None]
        shares = (torch.arange(hidden.shape[2], device=hidden.device) < widths).to(
            hidden.dtype
        ) / widths.clamp(min=1)
        layers = hidden.squeeze(-1).unbind(1)
        # A layer that a network lacks reads as zeros.
        features = [
            encoder(layers[slot], shares[:, slot]) * (widths[:, slot, None] > 0)
            if slot < hidden.shape[1]
            else hidden.new_zeros(*trace.output.shape[:2], 2)
            for slot, encoder in enumerate(self.encoders)
        ]
        return self.each(torch.cat([*features, trace.output], 2)).flatten(1)
