"""ProbeX (Horwitz et al., 2025) and MVProbe: learned vectors probe one weight matrix. No network is run."""

import math
from collections.abc import Hashable

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.core.errors import InputError
from hiddenprobe.methods.weights.inputs import Standardise
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.methods.weights.probex.settings import ProbeXSettings
from hiddenprobe.methods.weights.space import Stack
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.reference_batch import ReferenceBatch
from hiddenprobe.zoo.info import ZooInfo


class OneMatrix(nn.Module):
    """A reader of one (B, rows, columns) matrix. A kernel becomes (inputs times positions, outputs)."""

    def __init__(self, layer: int, zoo: ZooInfo) -> None:
        super().__init__()
        slots = [slot for slot in zoo.architecture.changed_tensors if len(zoo.envelope[slot]) > 1]
        if not -len(slots) <= layer < len(slots):
            raise InputError(
                f"layer: the zoo's networks have {len(slots)} weight matrices, and so none at {layer}."
            )
        self.stack, self.slot = Stack(zoo, exact=zoo.family.has_lazy_weights), slots[layer]
        self.scale = Standardise(1, centre=False)
        outputs, *rest = zoo.envelope[self.slot]
        self.shape = (outputs, *rest) if len(rest) == 1 else (math.prod(rest), outputs)

    def read(self, networks: NetworkBatch) -> Tensor:
        if isinstance(networks, ReferenceBatch):  # which computes no tensor but this one
            return torch.stack([networks.tensors(row)[self.slot] for row in range(len(networks))])
        return self.stack(networks)[self.slot]

    def forward(self, batch: NetworkBatch | Tensor) -> Tensor:
        weight = self.scale(batch if isinstance(batch, Tensor) else self.read(batch), 0)
        return weight if weight.ndim == 3 else weight.flatten(2).mT


class ProbeX(WeightModel):
    def __init__(self, settings: ProbeXSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.matrix, self.has_lazy_weights = OneMatrix(settings.layer, zoo), zoo.family.has_lazy_weights
        sides = self.sides(*self.matrix.shape)
        self.vectors = nn.ModuleList(nn.Linear(size, settings.vectors, bias=False) for size, _ in sides)
        self.projections = nn.ModuleList(
            nn.Linear(size, settings.projection, bias=False) for _, size in sides
        )
        self.head = nn.Sequential(
            nn.Linear(len(sides) * settings.vectors * settings.projection, settings.width),
            nn.Linear(settings.width, zoo.targets),
        )

    def sides(self, rows: int, columns: int) -> list[tuple[int, int]]:
        """Return, for each view, the length of a probing vector and of its response."""
        return [(columns, rows)]

    def views(self, matrix: Tensor) -> list[Tensor]:
        return [self.vectors[0](matrix)]

    def fixed_features_key(self) -> Hashable | None:
        return ("matrix", self.matrix.slot) if self.has_lazy_weights else None

    def fixed_features(self, networks: NetworkBatch) -> Tensor:
        return self.matrix.read(networks)

    def forward_features(self, batch: NetworkBatch | Tensor) -> Tensor:
        views = zip(self.projections, self.views(self.matrix(batch)), strict=True)
        return torch.cat([project(view.mT).relu().flatten(1) for project, view in views], 1)


class MvProbe(ProbeX):
    """ProbeX on the matrix, its transpose and both Gram matrices."""

    def sides(self, rows: int, columns: int) -> list[tuple[int, int]]:
        return [(columns, rows), (rows, rows), (rows, columns), (columns, columns)]

    def views(self, matrix: Tensor) -> list[Tensor]:
        first, second, third, fourth = self.vectors
        views = [first(matrix), matrix @ second(matrix.mT), third(matrix.mT), matrix.mT @ fourth(matrix)]
        return [functional.layer_norm(view, view.shape[1:], eps=1e-8) for view in views]
