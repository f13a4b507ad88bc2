"""The plain way to read an INR: draw its picture, and look at it."""

import math

from torch import Tensor, nn

from hiddenprobe.methods.base import Model, Shapes
from hiddenprobe.methods.probing.picture import PictureReader
from hiddenprobe.methods.probing.render.settings import RenderSettings
from hiddenprobe.networks.trace import Trace


class Render(Model):
    def __init__(self, settings: RenderSettings, shapes: Shapes) -> None:
        super().__init__()
        side = math.isqrt(shapes.probes)
        self.picture = PictureReader(shapes.outputs, side, settings.channels, settings.width)
        self.head = nn.Linear(settings.width, shapes.targets)

    def forward_features(self, trace: Trace) -> Tensor:
        return self.picture(trace.output.mT)
