"""A method of your own. An experiment names it as "readouts:MeanNeuron"."""

from torch import Tensor, nn

import hiddenprobe


class MeanNeuron(nn.Module):
    """Encodes each neuron's responses to all probes, and reads their average."""

    class Settings(hiddenprobe.ReadoutSettings):
        width: int = 64

    def __init__(self, settings: Settings, shapes: hiddenprobe.Shapes) -> None:
        super().__init__()
        self.neuron = nn.Sequential(nn.Linear(shapes.responses * shapes.numbers, settings.width), nn.ReLU())
        self.head = nn.Linear(settings.width, shapes.targets)

    def forward(self, trace: hiddenprobe.Trace) -> Tensor:
        is_real_unit = (trace.layer >= 0)[..., None]
        return self.head((self.neuron(trace.hidden.flatten(2)) * is_real_unit).sum(1) / is_real_unit.sum(1))
