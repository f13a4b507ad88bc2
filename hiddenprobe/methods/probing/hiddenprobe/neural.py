"""The default method's neural head: one model for every family, depth and width.

A neuron's responses to all probes make one token. Tokens carry their layer but no neuron index, so the
prediction is invariant to reordering the neurons of a layer.
"""

import torch
from torch import Tensor, nn

from hiddenprobe.kernels.dropout import Dropout
from hiddenprobe.methods.base import Model, Shapes
from hiddenprobe.methods.layers import mlp
from hiddenprobe.methods.probing.hiddenprobe.redraw import Redrawer
from hiddenprobe.methods.probing.hiddenprobe.settings import HiddenProbeSettings
from hiddenprobe.methods.probing.picture import PictureReader, orientations
from hiddenprobe.networks.reductions import EPSILON
from hiddenprobe.networks.summaries import sampled_columns, signed_log
from hiddenprobe.networks.trace import Trace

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
        tokens = self.token(self.responses(_describe(signed_log(trace.hidden))) + position)
        present = (trace.layer >= 0)[..., None]
        count = present.sum(1)
        mean = (tokens * present).sum(1) / count.clamp(min=1)
        # A network may have none of the observed layers, and so may its whole batch.
        maximum = tokens.masked_fill(~present, -torch.inf).amax(1) if tokens.shape[1] else mean
        return self.mix(torch.cat([mean, maximum.where(count > 0, 0)], 1))


class Picture(nn.Module):
    """An encoder of the curve, image or volume that an MLP draws, as redrawn from its trace."""

    orientations: Tensor

    def __init__(self, settings: HiddenProbeSettings, shapes: Shapes) -> None:
        super().__init__()
        self.redrawer, side = Redrawer(settings.picture, shapes.zoo), settings.picture
        axes = self.redrawer.axes
        self.reader = PictureReader(shapes.outputs, side, settings.channels, 2 * settings.width, axes)
        self.register_buffer("orientations", orientations(side, axes, settings.symmetries), persistent=False)

    def forward(self, trace: Trace) -> Tensor:
        values = signed_log(self.redrawer(trace)).flatten(2)
        if self.training and len(self.orientations) > 1:
            drawn = torch.randint(len(self.orientations), (len(values),), device=values.device)
            values = values.gather(2, self.orientations[drawn][:, None].expand_as(values))
        return self.reader(values)


class NeuralReadout(Model):
    kept_columns: Tensor | None

    def __init__(self, settings: HiddenProbeSettings, shapes: Shapes) -> None:
        super().__init__()
        width = settings.width
        self.neurons = Neurons(settings, shapes)
        columns = 2 * shapes.probes * shapes.outputs
        kept = sampled_columns(columns, settings.output_columns or columns)
        self.register_buffer("kept_columns", kept if len(kept) < columns else None, persistent=False)
        self.outputs = mlp(len(kept), 2 * width, width, activation=nn.GELU)
        self.both = nn.Sequential(Dropout(settings.dropout), nn.Linear(2 * width, width), nn.GELU())
        self.picture = Picture(settings, shapes) if settings.redraws else None
        self.head = nn.Linear(3 * width if self.picture else width, shapes.targets)

    def forward_features(self, trace: Trace) -> Tensor:
        outputs = torch.cat([signed_log(trace.output), SOFTMAX_GAIN * trace.output.softmax(2)], 2).flatten(1)
        if self.kept_columns is not None:
            outputs = outputs.index_select(1, self.kept_columns)
        features = self.both(torch.cat([self.neurons(trace), self.outputs(outputs)], 1))
        return torch.cat([features, self.picture(trace)], 1) if self.picture else features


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
