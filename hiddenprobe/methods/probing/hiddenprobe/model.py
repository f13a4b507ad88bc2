"""The default readout: one model for every family, depth and width.

A neuron's responses to all probes make one token. Tokens carry their layer but no neuron index, so the
prediction is invariant to reordering the neurons of a layer.
"""

import torch
from torch import Tensor, nn

from hiddenprobe.kernels.dropout import Dropout
from hiddenprobe.methods.base import Model, Shapes
from hiddenprobe.methods.layers import mlp
from hiddenprobe.methods.probing.hiddenprobe.redraw import redraw
from hiddenprobe.methods.probing.hiddenprobe.settings import HiddenProbeSettings
from hiddenprobe.methods.probing.picture import PictureReader
from hiddenprobe.networks.reductions import EPSILON
from hiddenprobe.networks.trace import Trace
from hiddenprobe.probes.fixed import grid_bank

BANDS = 4  # frequencies in a layer's position code
SOFTMAX_GAIN = 3  # brings a softmax to about the size of the squashed outputs


class Neurons(nn.Module):
    """An encoder of a trace as (B, width): the mean and the maximum of a network's tokens, mixed."""

    def __init__(self, settings: HiddenProbeSettings, shapes: Shapes) -> None:
        super().__init__()
        width = settings.width
        self.responses = mlp((shapes.responses + 4) * shapes.numbers, width, width, activation=nn.GELU)
        self.layer = nn.Linear(4 * BANDS, width)
        self.token = nn.Sequential(nn.GELU(), *mlp(*[width] * (settings.depth + 1), activation=nn.GELU))
        self.mix = nn.Linear(2 * width, width)

    def forward(self, trace: Trace) -> Tensor:
        position = self.layer(_position(trace).to(trace.hidden.dtype))
        tokens = self.token(self.responses(_describe(_squash(trace.hidden))) + position)
        present = (trace.layer >= 0)[..., None]
        count = present.sum(1)
        mean = (tokens * present).sum(1) / count.clamp(min=1)
        # A network may have none of the observed layers, and so may its whole batch.
        maximum = tokens.masked_fill(~present, -torch.inf).amax(1) if tokens.shape[1] else mean
        return self.mix(torch.cat([mean, maximum.where(count > 0, 0)], 1))


class Picture(nn.Module):
    """An encoder of the picture that an INR draws, as redrawn from its trace."""

    points: Tensor

    def __init__(self, settings: HiddenProbeSettings, shapes: Shapes) -> None:
        super().__init__()
        (grid,) = grid_bank(
            shapes.zoo.architecture, settings.picture**2, shapes.zoo.config.input_range
        ).values()
        self.register_buffer("points", torch.from_numpy(grid), persistent=False)
        self.reader = PictureReader(shapes.outputs, settings.picture, settings.channels, 2 * settings.width)

    def forward(self, trace: Trace) -> Tensor:
        return self.reader(_squash(redraw(trace, self.points)))


class HiddenProbe(Model):
    def __init__(self, settings: HiddenProbeSettings, shapes: Shapes) -> None:
        super().__init__()
        width = settings.width
        self.neurons = Neurons(settings, shapes)
        self.outputs = mlp(2 * shapes.probes * shapes.outputs, 2 * width, width, activation=nn.GELU)
        self.both = nn.Sequential(Dropout(settings.dropout), nn.Linear(2 * width, width), nn.GELU())
        has_picture = settings.picture and settings.layers is None
        self.picture = Picture(settings, shapes) if has_picture else None
        self.head = nn.Linear(3 * width if has_picture else width, shapes.targets)

    def forward_features(self, trace: Trace) -> Tensor:
        outputs = torch.cat([_squash(trace.output), SOFTMAX_GAIN * trace.output.softmax(2)], 2)
        features = self.both(torch.cat([self.neurons(trace), self.outputs(outputs.flatten(1))], 1))
        return torch.cat([features, self.picture(trace)], 1) if self.picture else features


def _squash(values: Tensor) -> Tensor:
    """Return a signed logarithm. Responses span orders of magnitude, and this needs no other network."""
    return values.abs().log1p() * values.detach().sign()


def _describe(hidden: Tensor) -> Tensor:
    """Map (B, U, R, F) to (B, U, (R + 4) F): the responses, their mean, standard deviation and extremes."""
    mean = hidden.mean(2, keepdim=True)
    std = ((hidden - mean).square().mean(2, keepdim=True) + EPSILON).sqrt()
    extremes = [hidden.amax(2, keepdim=True), hidden.amin(2, keepdim=True)]
    return torch.cat([hidden, mean, std, *extremes], 2).flatten(2)


def _position(trace: Trace) -> Tensor:
    """Return (B, U, 4 BANDS) Fourier features of a unit's distance from the input and from the output."""
    distances = torch.stack([trace.layer, trace.depth[:, None] - 1 - trace.layer], -1)
    angles = (distances[..., None] * 2 * 3.0 ** -torch.arange(BANDS, device=distances.device)).flatten(2)
    return torch.cat([angles.sin(), angles.cos()], -1)
