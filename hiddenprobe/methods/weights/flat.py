"""An MLP on all the weights, laid end to end. It has no symmetry."""

import math

import torch
from torch import Tensor, nn

from hiddenprobe.methods.layers import BatchNorm, mlp
from hiddenprobe.methods.weights.inputs import Standardise
from hiddenprobe.methods.weights.sections import sections
from hiddenprobe.methods.weights.settings import FlatSettings
from hiddenprobe.methods.weights.space import Stack
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo


class Flat(nn.Module):
    def __init__(self, settings: FlatSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.stack, self.scale = Stack(zoo), Standardise(len(zoo.envelope))
        width, everything = settings.width, list(range(len(zoo.envelope)))
        sizes = [math.prod(shape) for shape in zoo.envelope]
        if zoo.architecture.family == "transformer":
            self.parts = [part for part in sections(zoo.architecture, everything) if part]
            blocks, head, *embedding = (sum(sizes[slot] for slot in part) for part in self.parts)
            branches = [
                mlp(blocks, width, width).append(nn.ReLU()),
                mlp(head, *[width] * 3).append(nn.ReLU()),
            ]
            branches += [mlp(size, width) for size in embedding]
        else:
            self.parts, branches = [everything], [nn.Sequential(nn.Linear(sum(sizes), width), nn.ReLU())]
            for _ in range(settings.depth - 1):
                norm = [BatchNorm(width)] * settings.batch_norm
                branches[0].extend([nn.Linear(width, width), *norm, nn.ReLU()])
        self.branches, self.head = nn.ModuleList(branches), nn.Linear(width * len(branches), zoo.targets)

    def forward(self, networks: NetworkBatch) -> Tensor:
        flat = [
            self.scale(each, slot).reshape(len(each), -1) for slot, each in enumerate(self.stack(networks))
        ]
        read = [
            branch(torch.cat([flat[slot] for slot in part], 1))
            for branch, part in zip(self.branches, self.parts, strict=True)
        ]
        return self.head(torch.cat(read, 1))
