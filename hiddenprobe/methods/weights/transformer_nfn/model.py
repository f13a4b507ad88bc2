"""Transformer-NFN (Tran et al., 2025): layers that commute with reordering heads and changing their bases.

Tensors are (B, c, ...) with c channels, for h heads of size e, a model width D and F feed-forward units.
"""

import math
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from hiddenprobe.methods.layers import mlp
from hiddenprobe.methods.weights.inputs import Standardise
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.methods.weights.space import Stack
from hiddenprobe.methods.weights.transformer_nfn.settings import TransformerNfnSettings
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.families.transformer.architecture import TransformerArchitecture
from hiddenprobe.networks.family import TensorSections
from hiddenprobe.zoo.info import ZooInfo

TENSORS_PER_BLOCK = 8  # query, key, value, mix, and the weight and bias of two linear layers


class Weights(NamedTuple):
    """One block. The heads lie side by side along `h e`, so a product over that axis sums over them."""

    query: Tensor  # (B, c, D, h e), as are the next two
    key: Tensor
    value: Tensor
    mix: Tensor  # (B, c, h e, D)
    widen: Tensor  # (B, c, D, F)
    widen_bias: Tensor  # (B, c, F)
    narrow: Tensor  # (B, c, F, D)
    narrow_bias: Tensor  # (B, c, D)

    def whole(self) -> Tensor:
        """Return (B, c (D D + 3 D + 2)): all that no symmetry of the block changes."""
        attention = [self.query @ self.key.mT, (self.value @ self.mix).sum(3)]
        narrow = [self.narrow.sum(2), self.narrow_bias]
        widen = [self.widen.sum((2, 3)), self.widen_bias.sum(2)]
        return torch.cat([term.flatten(1) for term in (*attention, *narrow, *widen)], 1)


def _linear(inputs: int, outputs: int, bias: bool = False, of_sums: bool = True) -> nn.Linear:
    """Return a linear layer with Xavier's standard deviation, squared to keep a term `of_sums` small."""
    layer, std = nn.Linear(inputs, outputs, bias), math.sqrt(2 / (inputs + outputs))
    nn.init.normal_(layer.weight, std=std**2 if of_sums else std)
    return layer


def _channels(layer: nn.Module, tensor: Tensor) -> Tensor:
    return layer(tensor.movedim(1, -1)).movedim(-1, 1)


class Equivariant(nn.Module):
    """An equivariant layer from one channel to `channels`."""

    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.channels, whole, unit = channels, width**2 + 3 * width + 2, width + 2
        self.projections = nn.ModuleList(_linear(width, channels * width, of_sums=False) for _ in range(3))
        self.mix, self.mix_rows = _linear(1, channels, of_sums=False), _linear(1, channels)
        self.widen, self.widen_rows = _linear(1, channels, of_sums=False), _linear(width + 1, channels)
        # Of a unit: its incoming weights, its bias, and its D outgoing weights.
        self.of_units = _linear(unit, channels * unit)
        self.of_whole = _linear(whole, channels * unit, bias=True)
        self.narrow_bias = _linear(whole, channels * width, bias=True)

    def forward(self, block: Weights) -> Weights:
        whole, channels = block.whole(), self.channels
        projected = [
            layer(tensor[:, 0].mT).unflatten(2, (channels, -1)).permute(0, 2, 3, 1)
            for layer, tensor in zip(self.projections, block[:3], strict=True)
        ]
        mix = _channels(self.mix, block.mix) + _channels(self.mix_rows, block.mix.sum(3, keepdim=True))
        units = torch.cat([block.widen.sum(2)[..., None], block.widen_bias[..., None], block.narrow], 3)[:, 0]
        units = self.of_units(units) + self.of_whole(whole)[:, None]
        units = units.unflatten(2, (channels, -1)).transpose(1, 2)
        rows = torch.cat([(block.value @ block.mix).mT, block.widen.sum(3, keepdim=True)], 3)[:, 0]
        widen = (
            _channels(self.widen, block.widen) + self.widen_rows(rows).mT[..., None] + units[:, :, None, :, 0]
        )
        last = self.narrow_bias(whole).unflatten(1, (channels, -1))
        feed_forward = [tensor.relu() for tensor in (widen, units[..., 1], units[..., 2:], last)]
        return Weights._make([*projected, mix, *feed_forward])


class TransformerNfn(WeightModel):
    def __init__(self, settings: TransformerNfnSettings, zoo: ZooInfo) -> None:
        super().__init__()
        network = cast(TransformerArchitecture, zoo.architecture)
        self.sections = cast(TensorSections, zoo.family.tensor_sections(network))
        self.stack, self.scale = Stack(zoo, exact=True), Standardise(len(zoo.envelope), centre=False)
        size, width = settings.channels * (network.width**2 + 3 * network.width + 2), settings.width
        self.layers = nn.ModuleList(
            Equivariant(network.width, settings.channels) for _ in range(network.blocks)
        )
        self.invariants = nn.ModuleList(
            nn.Sequential(_linear(size, width, bias=True), nn.LayerNorm(width)) for _ in range(network.blocks)
        )
        self.blocks = nn.Sequential(
            nn.LayerNorm(network.blocks * width), nn.Linear(network.blocks * width, width)
        )
        for _ in range(2):
            self.blocks.extend([nn.LayerNorm(width), nn.ReLU(), nn.Linear(width, width)])
        _, head_size, embedding_size = (
            sum(math.prod(zoo.envelope[slot]) for slot in slots) for slots in self.sections
        )
        self.flat = nn.ModuleList([mlp(head_size, width, width, width).append(nn.ReLU())])
        if embedding_size:
            self.flat.append(mlp(embedding_size, width))
        self.head = nn.Linear(width * (1 + len(self.flat)), zoo.targets)

    def equivariant(self, blocks: list[Weights]) -> list[Weights]:
        return [layer(block) for layer, block in zip(self.layers, blocks, strict=True)]

    def forward_features(self, networks: NetworkBatch) -> Tensor:
        scaled = [self.scale(tensor, slot) for slot, tensor in enumerate(self.stack(networks))]
        block_tensors, *flat_sections = ([scaled[slot] for slot in slots] for slots in self.sections)
        tensors = [(tensor.mT if tensor.ndim == 3 else tensor)[:, None] for tensor in block_tensors]
        starts = range(0, len(tensors), TENSORS_PER_BLOCK)
        blocks = self.equivariant([Weights(*tensors[start : start + TENSORS_PER_BLOCK]) for start in starts])
        block_features = [
            invariant(block.whole()) for invariant, block in zip(self.invariants, blocks, strict=True)
        ]
        flat_features = [
            branch(torch.cat([tensor.flatten(1) for tensor in section], 1))
            for branch, section in zip(self.flat, flat_sections, strict=False)
        ]
        return torch.cat([self.blocks(torch.cat(block_features, 1)), *flat_features], 1)
