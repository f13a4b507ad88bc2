"""DWSNets (Navon et al., 2023): a map of its own from every tensor to every other.

A tensor is held as (B, its free axes, its fixed axis times channels). Free axes are hidden layers, whose
neurons have no order; the fixed ones are the inputs and the outputs.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.methods.layers import BatchNorm
from hiddenprobe.methods.weights.augment import augmented
from hiddenprobe.methods.weights.dws.settings import DwsSettings
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.methods.weights.space import Spaces
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo


class TensorAxes(NamedTuple):
    free: tuple[int, ...]  # the layers of neurons that its free axes count
    fixed: int


class SetAttention(nn.Module):
    def __init__(self, inputs: int, outputs: int, heads: int) -> None:
        super().__init__()
        self.heads, self.qkv, self.feed = heads, nn.Linear(inputs, 3 * outputs), nn.Linear(outputs, outputs)

    def forward(self, members: Tensor) -> Tensor:
        query, key, value = self.qkv(members).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(
            query, key, value, scale=self.feed.in_features**-0.5
        )
        mixed = (query + attended).transpose(1, 2).flatten(2)
        return mixed + self.feed(mixed).relu()


class SetLinear(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own, self.pooled = nn.Linear(inputs, outputs), nn.Linear(inputs, outputs, bias=False)

    def forward(self, members: Tensor) -> Tensor:
        return self.own(members) - self.pooled(members.amax(1, keepdim=True))


class Matrix(nn.Module):
    """An equivariant map from a matrix between two hidden layers to itself."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.maps = nn.ModuleList(nn.Linear(inputs, outputs) for _ in range(4))

    def forward(self, entries: Tensor) -> Tensor:
        rows, columns = entries.amax(2, keepdim=True), entries.amax(1, keepdim=True)
        total, row, column, entry = self.maps
        return (total(rows.amax(1, keepdim=True)) + row(rows) + column(columns) + entry(entries)) / 4


def _pooled(tensor: Tensor, tensor_axes: TensorAxes, kept: set[int]) -> Tensor:
    axes = [1 + axis for axis, layer in enumerate(tensor_axes.free) if layer not in kept]
    return tensor.amax(axes) if axes else tensor


class DwsLayer(nn.Module):
    def __init__(self, all_axes: list[TensorAxes], inputs: int, outputs: int, heads: int | None) -> None:
        super().__init__()

        def between(source: TensorAxes, target: TensorAxes) -> nn.Module:
            sizes = (source.fixed * inputs, target.fixed * outputs)
            shared = len({*source.free} & {*target.free})
            if shared == 1:
                return SetAttention(*sizes, heads) if heads else SetLinear(*sizes)
            return Matrix(*sizes) if shared else nn.Linear(*sizes)

        self.all_axes = all_axes
        self.maps = nn.ModuleList(between(source, target) for target in all_axes for source in all_axes)

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        maps, pools, results = iter(self.maps), dict[tuple[int, ...], Tensor](), []
        for target in self.all_axes:
            terms = []
            for index, source in enumerate(self.all_axes):
                shared = {*source.free} & {*target.free}
                if (key := (index, *sorted(shared))) not in pools:
                    pools[key] = _pooled(tensors[index], source, shared)
                axes = (slice(None) if layer in shared else None for layer in target.free)
                terms.append(next(maps)(pools[key])[(slice(None), *axes)])
            terms.sort(key=Tensor.numel)  # so that only the last sums are as large as a matrix
            results.append(sum(terms[1:], terms[0]) / len(terms))
        return results


def _xavier_init(module: nn.Module) -> None:
    if isinstance(module, nn.Linear):
        nn.init.xavier_normal_(module.weight, gain=(2 * module.in_features / module.out_features) ** 0.5)
        if module.bias is not None:
            nn.init.uniform_(module.bias, -1e-4, 1e-4)


class Dws(WeightModel):
    def __init__(self, settings: DwsSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        self.spaces = Spaces(zoo, per_entry=settings.per_entry)
        self.are_inrs = zoo.traits.inr
        inputs, *hidden, outputs = self.spaces.widths
        last = len(hidden)
        weights = [
            TensorAxes((1,), inputs),
            *(TensorAxes((index + 1, index), 1) for index in range(1, last)),
            TensorAxes((last,), outputs),
        ]
        biases = [*(TensorAxes((index + 1,), 1) for index in range(last)), TensorAxes((), outputs)]
        self.all_axes = weights + biases
        self.layers = nn.ModuleList()
        for index in range(settings.depth):
            heads = settings.heads if index < settings.depth - 1 else 1
            attention_heads = heads if settings.set_layer == "attention" else None
            self.layers.append(DwsLayer(self.all_axes, width if index else 1, width, attention_heads))
        if settings.xavier_init:
            self.layers.apply(_xavier_init)
        self.norms = nn.ModuleList(BatchNorm(width) for _ in range((settings.depth - 1) * len(self.all_axes)))
        self.head = nn.Linear(width * sum(tensor_axes.fixed for tensor_axes in self.all_axes), zoo.targets)

    def forward_features(self, networks: NetworkBatch) -> Tensor:
        if self.training:
            networks = augmented(networks, self.settings, self.are_inrs)
        (first, *inner, last), biases = self.spaces(networks)
        weights = [first.flatten(2), *inner, last.transpose(1, 2).flatten(2)]
        tensors = [*weights, *biases[:-1], biases[-1].flatten(1)]
        norms = iter(self.norms)
        for layer in self.layers[:-1]:
            tensors = [next(norms)(tensor).relu() for tensor in layer(tensors)]
        outputs = zip(self.layers[-1](tensors), self.all_axes, strict=True)
        return torch.cat([_pooled(tensor, tensor_axes, set()) for tensor, tensor_axes in outputs], 1).relu()
