"""StatNN (Unterthiner et al., 2020): an MLP on statistics of each weight tensor."""

import torch
from torch import Tensor
from torch.nn import functional

from hiddenprobe.errors import InputError
from hiddenprobe.methods.base import OnFeatures
from hiddenprobe.methods.parts import mlp
from hiddenprobe.methods.weight_settings import StatNNSettings
from hiddenprobe.networks.batch import Networks
from hiddenprobe.zoo.info import ZooInfo

STATISTICS = 7


def statistics(tensors: Tensor) -> Tensor:
    """(B, ...) -> (B, 7): mean, unbiased variance, and the quartiles from the least to the greatest."""
    values = tensors.reshape(len(tensors), -1)
    variance = values.var(1, correction=int(values.shape[1] > 1))
    levels = torch.linspace(0, 1, 5, dtype=values.dtype, device=values.device)
    return torch.stack([values.mean(1), variance, *values.quantile(levels, dim=1)], 1)


class StatNN(OnFeatures):
    def __init__(self, settings: StatNNSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.tensors = len(zoo.architecture.tensors())
        self.head = mlp(STATISTICS * self.tensors, settings.width, settings.width, zoo.targets)

    def features(self, networks: Networks) -> Tensor:
        features = networks.values.new_empty(len(networks), STATISTICS * self.tensors)
        for rows, _, tensors in networks.alike():
            if len(tensors) > self.tensors:
                raise InputError(
                    f"this StatNN reads up to {self.tensors} tensors, and a network has {len(tensors)}."
                )
            own = torch.cat([statistics(tensor) for tensor in tensors], 1)
            features[rows] = functional.pad(own, (0, features.shape[1] - own.shape[1]))
        return features

    def read(self, features: Tensor) -> Tensor:
        return self.head(features)
