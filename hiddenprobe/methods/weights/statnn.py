"""StatNN (Unterthiner et al., 2020): an MLP on statistics of each weight tensor."""

import torch
from torch import Tensor, nn

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.base import OnFeatures
from hiddenprobe.methods.layers import mlp
from hiddenprobe.methods.weights.inputs import Standardise
from hiddenprobe.methods.weights.sections import sections
from hiddenprobe.methods.weights.settings import StatNNSettings
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.batch import NetworkBatch, upload
from hiddenprobe.zoo.info import ZooInfo

STATISTICS = 7


def statistics(tensors: Tensor) -> Tensor:
    """(B, ...) -> (B, 7): mean, unbiased variance, and the quartiles from the least to the greatest."""
    values = tensors.reshape(len(tensors), -1)
    variance = values.var(1, correction=int(values.shape[1] > 1))
    levels = torch.linspace(0, 1, 5, dtype=values.dtype, device=values.device)
    return torch.stack([values.mean(1), variance, *values.quantile(levels, dim=1)], 1)


class Statistics(nn.Module):
    """(B, size): those of each tensor in turn, and then zeros for a network with fewer."""

    def __init__(self, zoo: ZooInfo) -> None:
        super().__init__()
        self.tensors = len(zoo.architecture.tensors())
        self.size = STATISTICS * self.tensors

    def check_compatible(self, architecture: Architecture) -> None:
        if (count := len(architecture.tensors())) > self.tensors:
            raise InputError(f"it has {count} tensors, where the zoo's largest has {self.tensors}")

    def forward(self, networks: NetworkBatch) -> Tensor:
        features = networks.values.new_zeros(len(networks), self.size)
        for rows, _, tensors in networks.alike():
            own = torch.cat([statistics(tensor) for tensor in tensors], 1)
            features[upload(rows, own.device), : own.shape[1]] = own
        return features


class StatNN(OnFeatures):
    """On transformers, blocks and classifier have a branch each, and a third reads the embedding whole."""

    def __init__(self, settings: StatNNSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.statistics, width = Statistics(zoo), settings.width
        slots = range(self.statistics.tensors)
        parts, self.whole = [list(slots)], list[int]()
        if zoo.architecture.family == "transformer":
            *parts, self.whole = sections(zoo.architecture, slots)
        self.spans = [slice(STATISTICS * part[0], STATISTICS * (part[-1] + 1)) for part in parts]
        branches = [mlp(STATISTICS * len(part), width, width).append(nn.ReLU()) for part in parts]
        extra = sum(torch.Size(zoo.envelope[slot]).numel() for slot in self.whole)
        if extra:
            self.spans.append(slice(self.statistics.size, None))
            branches.append(mlp(extra, max(1, width // 4)))
        self.scale, self.branches = Standardise(self.statistics.size + extra), nn.ModuleList(branches)
        self.head = nn.Linear(width * len(parts) + max(1, width // 4) * bool(extra), zoo.targets)

    def features(self, networks: NetworkBatch) -> Tensor:
        whole = [networks.stacked_slot(range(len(networks)), slot).flatten(1) for slot in self.whole]
        return torch.cat([self.statistics(networks), *whole], 1)

    def read(self, features: Tensor) -> Tensor:
        scaled = self.scale(features)
        return self.head(
            torch.cat(
                [branch(scaled[:, span]) for branch, span in zip(self.branches, self.spans, strict=True)], 1
            )
        )
