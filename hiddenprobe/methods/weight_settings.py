"""Settings of the methods that read weights."""

from pydantic import PositiveFloat, PositiveInt

from hiddenprobe.methods.settings import MethodSettings, Small
from hiddenprobe.training.settings import Loss, Schedule


class StatNNSettings(MethodSettings):
    """StatNN: an MLP on seven statistics of each weight tensor."""

    model = "hiddenprobe.methods.statnn:StatNN"
    paper_name = "StatNN"
    small = Small(width=128, batch_size=32)

    width: PositiveInt = 1000

    epochs: PositiveInt | None = 50
    batch_size: PositiveInt = 8
    lr: PositiveFloat = 1e-3
    schedule: Schedule = "constant"
    loss: Loss = "bce"
