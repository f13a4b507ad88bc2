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
from hiddenprobe.networks.trace import Trace

RANK = 8
CHANNELS = 16
FAR = 1e15  # where a line that is flat is taken to cross zero


class Factored(nn.Module):
    """A linear layer whose matrix is a product of two thin ones, split from a Xavier draw by its SVD."""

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
    """The lines that (B, K, N) responses lie on, evaluated there and averaged over K, as (2, B, N)."""

    @staticmethod
    def forward(ctx: Any, lines: Tensor, piece: Tensor, responses: Tensor, neuron_weights: Tensor) -> Tensor:
        piece = piece.view(1, -1).expand(4, -1)
        slopes, intercepts = lines.gather(1, piece).view(2, 2, *responses.shape)
        ctx.save_for_backward(lines, piece, responses, neuron_weights, slopes)
        return intercepts.addcmul_(slopes, responses).mul_(neuron_weights).sum(2)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        lines, piece, responses, neuron_weights, slopes = ctx.saved_tensors
        slope_grads, intercept_grads = line_grads = slopes.new_empty(2, *slopes.shape)
        torch.mul(grad.contiguous()[:, :, None], neuron_weights, out=intercept_grads)
        torch.mul(intercept_grads, responses, out=slope_grads)
        response_grads = (slopes[0] * intercept_grads[0]).addcmul_(slopes[1], intercept_grads[1])
        grads_by_piece = torch.zeros_like(lines).scatter_add_(1, piece, line_grads.view(4, -1))
        return grads_by_piece, None, response_grads, None


class LayerEncoder(nn.Module):
    """A ReLU network on one number, averaged over a layer's neurons.

    Such a network is piecewise linear, with fewer than 300 pieces. Each response looks up the line of its
    piece, which gives the same values and gradients as 16 channels apiece would, at a fraction of the cost.
    """

    def __init__(self) -> None:
        super().__init__()
        self.first = Factored(1, CHANNELS)
        self.second, self.last = Factored(CHANNELS, CHANNELS), Factored(CHANNELS, 2)

    def forward(self, responses: Tensor, neuron_weights: Tensor) -> Tensor:
        """Map (B, K, N) responses, and each neuron's (B, K) weight in the mean, to (B, N, 2)."""
        with torch.autocast("cuda" if responses.is_cuda else "cpu", enabled=False):
            knots, lines = self._pieces()
            responses = responses.contiguous()
            piece = torch.bucketize(responses.detach(), knots)
            means = _MeanOfLines.apply(lines, piece, responses, neuron_weights[..., None])
            return means.permute(1, 2, 0) + self.last.bias

    def _pieces(self) -> tuple[Tensor, Tensor]:
        """Return the sorted knots, and (4, pieces): the two slopes and the two intercepts of each piece."""
        first = torch.stack([self.first.matrix()[:, 0], self.first.bias])
        second = self.second.matrix().T
        shift = torch.stack([torch.zeros_like(self.second.bias), self.second.bias])[:, None]

        def active(lines: Tensor, knots: Tensor) -> Tensor:
            ends = torch.cat([knots[:1] - 1 - knots[:1].abs(), knots, knots[-1:] + 1 + knots[-1:].abs()])
            return lines[0] * (ends[1:] + ends[:-1])[:, None] / 2 + lines[1] > 0

        def inner(knots: Tensor) -> Tensor:
            """Return (2, pieces, CHANNELS): the second layer's lines, before its ReLU."""
            return (first[:, None] * active(first, knots)) @ second + shift

        def roots(lines: Tensor) -> Tensor:
            return (-lines[1] / lines[0]).nan_to_num().clamp(-FAR, FAR)

        with torch.no_grad():
            outer_knots = roots(first).sort().values
            inner_knots = roots(inner(outer_knots))
            # A root outside its own piece only splits another in two. That does no harm, and keeps a GPU's
            # shapes fixed, but a CPU finds the piece sooner among fewer.
            if inner_knots.is_cpu:
                ends = functional.pad(outer_knots, (1, 1), value=FAR)[:, None]
                ends[0] = -FAR
                inner_knots = inner_knots[(ends[:-1] <= inner_knots) & (inner_knots <= ends[1:])]
            knots = torch.cat([outer_knots, inner_knots.flatten()]).sort().values
        lines = inner(knots)
        return knots, ((lines * active(lines, knots)) @ self.last.matrix().T).mT.flatten(0, 1)


class PerProbe(Model):
    def __init__(self, settings: PerProbeSettings, shapes: Shapes) -> None:
        super().__init__()
        self.encoders = nn.ModuleList(LayerEncoder() for _ in shapes.layers)
        self.each = PerProbeMlp(2 * len(shapes.layers) + shapes.outputs, 4)
        self.head = mlp(4 * shapes.probes, *[settings.width] * 5, shapes.targets)

    def forward_features(self, trace: Trace) -> Tensor:
        hidden, layer_widths, _ = trace.by_layer()
        widths = layer_widths[..., None]
        is_neuron = torch.arange(hidden.shape[2], device=hidden.device) < widths
        neuron_weights = is_neuron.to(hidden.dtype) / widths.clamp(min=1)
        layers = hidden.squeeze(-1).unbind(1)
        # A layer that a network lacks reads as zeros.
        features = [
            encoder(layers[slot], neuron_weights[:, slot]) * (widths[:, slot, None] > 0)
            if slot < hidden.shape[1]
            else hidden.new_zeros(*trace.output.shape[:2], 2)
            for slot, encoder in enumerate(self.encoders)
        ]
        return self.each(torch.cat([*features, trace.output], 2)).flatten(1)
