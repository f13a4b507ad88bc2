"""An MLP on all the weights, laid end to end. It has no symmetry."""

import math

import torch
from torch import Tensor, nn

from hiddenprobe.methods.layers import BatchNorm, mlp
from hiddenprobe.methods.weights.flat.settings import FlatSettings
from hiddenprobe.methods.weights.inputs import Standardise
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.methods.weights.space import Stack
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo


class Flat(WeightModel):
    """One MLP, or a branch for each section of a family that has sections."""

    def __init__(self, settings: FlatSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.stack, self.scale = Stack(zoo), Standardise(len(zoo.envelope))
        width, sections = settings.width, zoo.family.tensor_sections(zoo.architecture)
        self.branch_slots = [slots for slots in sections or [list(range(len(zoo.envelope)))] if slots]
        sizes = [sum(math.prod(zoo.envelope[slot]) for slot in slots) for slots in self.branch_slots]
        if sections:
            blocks_size, head_size, *embedding_sizes = sizes
            branches = [
                mlp(blocks_size, width, width).append(nn.ReLU()),
                mlp(head_size, width, width, width).append(nn.ReLU()),
                *(mlp(size, width) for size in embedding_sizes),
            ]
        else:
            branches = [_hidden_layers(sizes[0], settings)]
        self.branches, self.head = nn.ModuleList(branches), nn.Linear(width * len(branches), zoo.targets)

    def forward_features(self, networks: NetworkBatch) -> Tensor:
        flat = [
            self.scale(tensor, slot).reshape(len(tensor), -1)
            for slot, tensor in enumerate(self.stack(networks))
        ]
        features = [
            branch(torch.cat([flat[slot] for slot in slots], 1))
            for branch, slots in zip(self.branches, self.branch_slots, strict=True)
        ]
        return torch.cat(features, 1)


def _hidden_layers(inputs: int, settings: FlatSettings) -> nn.Sequential:
    layers = nn.Sequential(nn.Linear(inputs, settings.width), nn.ReLU())
    for _ in range(settings.depth - 1):
        layers.append(nn.Linear(settings.width, settings.width))
        if settings.batch_norm:
            layers.append(BatchNorm(settings.width))
        layers.append(nn.ReLU())
    return layers
