"""The default readout: one model for every family, depth and width.

A neuron's responses to all probes make one token. Tokens carry their layer but no neuron index, so the
prediction is invariant to reordering the neurons of a layer.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.methods.base import Shapes
from hiddenprobe.methods.parts import Block, embedding, mlp, read_first
from hiddenprobe.methods.probing_settings import HiddenProbeSettings
from hiddenprobe.networks.reductions import EPSILON
from hiddenprobe.networks.trace import Trace

BANDS = 4  # frequencies in a layer's position code


class HiddenProbe(nn.Module):
    def __init__(self, settings: HiddenProbeSettings, shapes: Shapes) -> None:
        super().__init__()
        width = settings.width
        self.neuron = mlp((shapes.responses + 4) * shapes.numbers, width, width, activation=nn.GELU)
        self.layer = nn.Linear(4 * BANDS, width)
        self.output = mlp(shapes.probes * shapes.outputs, 2 * width, width, activation=nn.GELU)
        self.summary = embedding(width)
        self.blocks = nn.ModuleList(
            Block(width, settings.heads, 2 * width, nn.GELU, settings.dropout) for _ in range(settings.depth)
        )
        self.head = mlp(2 * width, width, shapes.targets, activation=nn.GELU)

    def forward(self, trace: Trace) -> Tensor:
        # Responses span orders of magnitude across a zoo; asinh tames them without looking at other networks.
        neurons = self.neuron(_describe(trace.hidden.asinh()))
        neurons = neurons + self.layer(_position(trace).to(trace.hidden.dtype))
        output = self.output(trace.output.asinh().flatten(1))
        tokens = torch.cat([self.summary.expand(len(output), 1, -1), output[:, None], neurons], 1)
        present = functional.pad(trace.layer >= 0, (2, 0), value=True)
        return self.head(torch.cat([read_first(self.blocks, tokens, present), output], -1))


def _describe(hidden: Tensor) -> Tensor:
    """(B, U, R, F) -> (B, U, (R + 4) F): the responses, and their mean, deviation and extremes."""
    mean = hidden.mean(2, keepdim=True)
    deviation = ((hidden - mean).square().mean(2, keepdim=True) + EPSILON).sqrt()
    extremes = [hidden.amax(2, keepdim=True), hidden.amin(2, keepdim=True)]
    return torch.cat([hidden, mean, deviation, *extremes], 2).flatten(2)


def _position(trace: Trace) -> Tensor:
    """(B, U, 4 BANDS): waves of a unit's distance from the input and from the output, for any depth."""
    distances = torch.stack([trace.layer, trace.depth[:, None] - 1 - trace.layer], -1)
    angles = (distances[..., None] * 2 * 3.0 ** -torch.arange(BANDS, device=distances.device)).flatten(2)
    return torch.cat([angles.sin(), angles.cos()], -1)
