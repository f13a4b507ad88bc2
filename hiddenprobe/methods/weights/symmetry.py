"""The base of the models that treat a neuron's scale and its sign apart."""

from collections.abc import Callable, Collection
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.base import Model
from hiddenprobe.methods.settings import MethodSettings
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.architecture_table import upload
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo
from hiddenprobe.zoo.properties import SIGN

# For each branch that a batch uses: the branch, its rows of the batch, and what it made of them.
BranchFeatures = list[tuple[Model, np.ndarray, Any]]


def _symmetry(activations: Collection[str]) -> str:
    """Return what a neuron can change under these activations. The settings refuse any others."""
    return "sign" if set(activations) <= SIGN else "scale"


class BySymmetry(WeightModel):
    """A branch for the zoo's networks whose neurons can change scale, and one for those that change sign."""

    batches_embeddings = False
    # It takes the settings, the zoo, and whether the branch is that of signs.
    branch_class: Callable[[Any, ZooInfo, bool], Model]

    def __init__(self, settings: MethodSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.branches = nn.ModuleDict()
        for symmetry in sorted(set(map(_symmetry, zoo.traits.activations))):
            self.branches[symmetry] = self.branch_class(settings, zoo, symmetry == "sign")

    def check_compatible(self, architecture: Architecture) -> None:
        symmetry = _symmetry(architecture.activations)
        if symmetry not in self.branches:
            raise InputError("no network of the zoo had activations with its symmetry")
        cast(Model, self.branches[symmetry]).check_compatible(architecture)

    def forward(self, networks: NetworkBatch) -> Tensor:
        # A branch runs to its end before the next starts, which fixes the order in which dropout draws.
        return _in_order([(rows, branch(part)) for branch, rows, part in self._split(networks)])

    def forward_features(self, networks: NetworkBatch) -> BranchFeatures:
        return [(branch, rows, branch.forward_features(part)) for branch, rows, part in self._split(networks)]

    def forward_head(self, features: BranchFeatures, pre_logits: bool = False) -> Tensor:
        return _in_order([(rows, branch.forward_head(part, pre_logits)) for branch, rows, part in features])

    def _split(self, networks: NetworkBatch) -> list[tuple[Model, np.ndarray, NetworkBatch]]:
        if len(self.branches) == 1:
            (branch,) = self.branches.values()
            return [(cast(Model, branch), np.arange(len(networks)), networks)]
        symmetries = np.array(
            [_symmetry(architecture.activations) for architecture in networks.architectures]
        )
        rows = {name: np.flatnonzero(symmetries == name) for name in self.branches}
        return [
            (cast(Model, branch), rows[name], networks.take(rows[name]))
            for name, branch in self.branches.items()
            if len(rows[name])
        ]


def _in_order(parts: list[tuple[np.ndarray, Tensor]]) -> Tensor:
    """Join each branch's rows and outputs in the order of the batch."""
    rows, outputs = zip(*parts, strict=True)
    if len(outputs) == 1:
        return outputs[0]
    return torch.cat(outputs)[upload(np.argsort(np.concatenate(rows)), outputs[0].device)]
