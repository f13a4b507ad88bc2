"""ProbeGen (Kahana et al., 2025): six linear layers on the outputs of all probes."""

from torch import Tensor, nn

from hiddenprobe.methods.base import Model, Shapes
from hiddenprobe.methods.layers import PerProbeMlp, mlp
from hiddenprobe.methods.probing.probegen.settings import ProbeGenSettings
from hiddenprobe.networks.trace import Trace


class ProbeGen(Model):
    def __init__(self, settings: ProbeGenSettings, shapes: Shapes) -> None:
        super().__init__()
        self.each = PerProbeMlp(shapes.outputs, settings.per_probe) if settings.per_probe else nn.Identity()
        inputs = shapes.probes * (settings.per_probe or shapes.outputs)
        self.head = mlp(inputs, *[settings.width] * 5, shapes.targets)

    def forward_features(self, trace: Trace) -> Tensor:
        return self.each(trace.output).flatten(1)
