"""StatNN (Unterthiner et al., 2020): an MLP on statistics of each weight tensor."""

import math
from collections.abc import Hashable

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.layers import mlp
from hiddenprobe.methods.weights.inputs import Standardise
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.methods.weights.statnn.settings import StatNNSettings
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.architecture_table import upload
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.layered.family import LayeredFamily
from hiddenprobe.networks.reference_batch import without_repeats
from hiddenprobe.zoo.info import ZooInfo

STATISTICS = 7
MAX_SORTED = 2**16  # numbers in a tensor. For quartiles PyTorch sorts, where NumPy only selects.


def statistics(tensors: Tensor) -> Tensor:
    """Map (B, ...) to (B, 7): mean, unbiased variance, and the quartiles from the least to the greatest."""
    distinct = without_repeats(tensors)
    values = distinct.expand(len(tensors), *distinct.shape[1:]).reshape(len(tensors), -1)
    variance = values.var(1, correction=int(values.shape[1] > 1))
    levels = torch.linspace(0, 1, 5, dtype=values.dtype, device=values.device)
    if values.shape[1] > MAX_SORTED:
        quartiles = values.new_tensor(np.quantile(values.cpu().numpy(), levels.tolist(), axis=1))
    else:
        quartiles = values.quantile(levels, dim=1)
    return torch.stack([values.mean(1), variance, *quartiles], 1)


class Statistics(nn.Module):
    """A reader of (B, size) statistics: those of each tensor in turn, then zeros for a network with fewer.

    If it `takes_deeper` chains of layers than the zoo's deepest, it passes over their last hidden layers.
    """

    def __init__(self, zoo: ZooInfo, takes_deeper: bool = False) -> None:
        super().__init__()
        self.takes_deeper = takes_deeper and isinstance(zoo.family, LayeredFamily)
        self.tensors = len(zoo.architecture.tensors())
        self.size = STATISTICS * self.tensors

    def key(self) -> tuple[str, int]:
        """Return all that the statistics depend on besides the networks."""
        return "statistics", self.tensors

    def check_compatible(self, architecture: Architecture) -> None:
        if (count := len(architecture.tensors())) > self.tensors and not self.takes_deeper:
            raise InputError(f"it has {count} tensors, where the zoo's largest has {self.tensors}")

    def forward(self, networks: NetworkBatch) -> Tensor:
        features = networks.values.new_zeros(len(networks), self.size)
        for rows, _, tensors in networks.by_architecture():
            if len(tensors) > self.tensors:
                tensors = [*tensors[: self.tensors - 2], *tensors[-2:]]
            group_features = torch.cat([statistics(tensor) for tensor in tensors], 1)
            features[upload(rows, group_features.device), : group_features.shape[1]] = group_features
        return features


class StatNN(WeightModel):
    """One MLP. If the family has sections, blocks and head get one each, and the embedding is read whole."""

    def __init__(self, settings: StatNNSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.statistics, width = Statistics(zoo, takes_deeper=True), settings.width
        if sections := zoo.family.tensor_sections(zoo.architecture):
            branch_slots, self.raw_slots = [sections.blocks, sections.head], sections.embedding
        else:
            branch_slots, self.raw_slots = [list(range(self.statistics.tensors))], []
        self.spans = [slice(STATISTICS * slots[0], STATISTICS * (slots[-1] + 1)) for slots in branch_slots]
        branches = [mlp(STATISTICS * len(slots), width, width).append(nn.ReLU()) for slots in branch_slots]
        head_inputs = width * len(branches)
        raw_size = sum(math.prod(zoo.envelope[slot]) for slot in self.raw_slots)
        if raw_size:
            raw_width = max(1, width // 4)
            self.spans.append(slice(self.statistics.size, None))
            branches.append(mlp(raw_size, raw_width))
            head_inputs += raw_width
        self.scale, self.branches = Standardise(self.statistics.size + raw_size), nn.ModuleList(branches)
        self.head = nn.Linear(head_inputs, zoo.targets)

    def fixed_features_key(self) -> Hashable:
        return (*self.statistics.key(), *self.raw_slots)

    def fixed_features(self, networks: NetworkBatch) -> Tensor:
        raw = [networks.stacked_slot(range(len(networks)), slot).flatten(1) for slot in self.raw_slots]
        return torch.cat([self.statistics(networks), *raw], 1)

    def forward_features(self, batch: NetworkBatch | Tensor) -> Tensor:
        scaled = self.scale(batch if isinstance(batch, Tensor) else self.fixed_features(batch))
        features = [branch(scaled[:, span]) for branch, span in zip(self.branches, self.spans, strict=True)]
        return torch.cat(features, 1)
