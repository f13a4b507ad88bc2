"""ProbeGen (Kahana et al., 2025): six affine maps on the outputs of all probes."""

from torch import Tensor, nn

from hiddenprobe.methods.catalog import ProbeGenSettings
from hiddenprobe.methods.parts import mlp
from hiddenprobe.networks.trace import Trace
from hiddenprobe.zoo.info import ZooInfo


class ProbeGen(nn.Module):
    def __init__(self, settings: ProbeGenSettings, zoo: ZooInfo, example: Trace) -> None:
        super().__init__()
        self.head = mlp(example.output[0].numel(), *[settings.width] * 5, zoo.targets)

    def forward(self, trace: Trace) -> Tensor:
        return self.head(trace.output.flatten(1))
