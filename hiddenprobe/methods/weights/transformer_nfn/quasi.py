"""Transformer-NFN Quasi: a head's values and output projection pass a learned matrix S near the identity.

As in the authors' code, both are multiplied by S, and neither by its inverse, so this is no symmetry. Their
second matrix, on queries and keys, cancels in the only product that is read, and is left out.
"""

from typing import cast

import torch
from torch import Tensor, nn

from hiddenprobe.methods.weights.quasi import seven_statistics, xavier
from hiddenprobe.methods.weights.transformer_nfn.model import TENSORS_PER_BLOCK, TransformerNfn, Weights
from hiddenprobe.methods.weights.transformer_nfn.settings import TransformerNfnSettings
from hiddenprobe.networks.families.transformer.architecture import TransformerArchitecture
from hiddenprobe.zoo.info import ZooInfo

WIDTH, EPSILON = 32, 0.01


class HeadMatrices(nn.Module):
    """A map from (B, inputs) statistics to (B, 1, h, e, e): each head's matrix, for all channels."""

    def __init__(self, inputs: int, heads: int, size: int) -> None:
        super().__init__()
        self.shape = 1, heads, size, size
        self.angles = nn.Sequential(
            xavier(inputs, WIDTH), nn.LayerNorm(WIDTH), nn.ReLU(), xavier(WIDTH, heads * size**2)
        )
        self.epsilon = nn.Parameter(torch.tensor([EPSILON]))

    def forward(self, statistics: Tensor) -> Tensor:
        changes = self.epsilon * self.angles(statistics).sin().unflatten(1, self.shape)
        return changes + torch.eye(self.shape[-1], device=changes.device)


class TransformerNfnQuasi(TransformerNfn):
    def __init__(self, settings: TransformerNfnSettings, zoo: ZooInfo) -> None:
        super().__init__(settings, zoo)
        network = cast(TransformerArchitecture, zoo.architecture)
        sizes = 7 * TENSORS_PER_BLOCK * network.blocks, network.heads, network.width // network.heads
        self.matrices = nn.ModuleList(HeadMatrices(*sizes) for _ in range(network.blocks))

    def equivariant(self, blocks: list[Weights]) -> list[Weights]:
        statistics = torch.cat(
            [seven_statistics(tensor.flatten(1)) for block in blocks for tensor in block], 1
        )
        changed = []
        for block, head_matrices in zip(super().equivariant(blocks), self.matrices, strict=True):
            matrices = head_matrices(statistics)
            by_head = matrices.shape[2:4]
            value = (block.value.unflatten(3, by_head).transpose(2, 3) @ matrices).transpose(2, 3).flatten(3)
            mix = (matrices @ block.mix.unflatten(2, by_head)).flatten(2, 3)
            changed.append(block._replace(value=value, mix=mix))
        return changed
