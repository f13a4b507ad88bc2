"""A stand-in for SNE. Its three levels of sets follow the paper's outline, and every size is chosen here."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hiddenprobe.methods.layers import Block, embedding, mlp
from hiddenprobe.methods.weights.inputs import Standardise, with_batch_norm
from hiddenprobe.methods.weights.model import WeightModel
from hiddenprobe.methods.weights.sne.settings import SneSettings
from hiddenprobe.methods.weights.space import Stack
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.zoo.info import ZooInfo

TYPES = {1: 0, 2: 1, 4: 2}  # a bias, a matrix or a kernel, by its number of axes


class SetEncoder(nn.Module):
    """A map from (n, T, width) sets to (n, width): self-attention, a code, and pooling by attention."""

    def __init__(self, settings: SneSettings) -> None:
        super().__init__()
        sizes = settings.width, settings.heads, settings.width, nn.ReLU, 0.0
        self.blocks = nn.ModuleList(Block(*sizes) for _ in range(settings.depth))
        self.pool, self.seed = Block(*sizes), embedding(1, 1, settings.width)

    def forward(self, tokens: Tensor, code: Tensor | float = 0.0, present: Tensor | None = None) -> Tensor:
        for block in self.blocks:
            tokens = block(tokens, present)
        tokens = torch.cat([self.seed.expand(len(tokens), -1, -1), tokens + code], 1)
        present = None if present is None else functional.pad(present, (1, 0), value=True)
        return self.pool(tokens, present, keep=1)[:, 0]


class Sne(WeightModel):
    depth_codes: Tensor

    def __init__(self, settings: SneSettings, zoo: ZooInfo) -> None:
        super().__init__()
        self.chunk, width = settings.chunk, settings.width
        self.stack, self.scale = Stack(zoo, exact=True), Standardise(len(zoo.envelope))
        self.lift, self.type_codes = nn.Linear(1, width), embedding(len(TYPES), width)
        depths, channels = torch.arange(len(zoo.envelope))[:, None] // 2, torch.arange(width)
        angles = depths * 100 ** (-2 * (channels // 2) / width) + torch.pi / 2 * (channels % 2)
        self.register_buffer("depth_codes", angles.sin(), persistent=False)
        self.of_chunk, self.of_layer, self.of_network = (SetEncoder(settings) for _ in range(3))
        self.head = with_batch_norm(mlp(width, width, zoo.targets), settings.head_norm)

    def forward_features(self, networks: NetworkBatch) -> Tensor:
        layers = []
        for slot, tensor in enumerate(self.stack(networks)):
            code = self.depth_codes[slot] + self.type_codes[TYPES[tensor.ndim - 1]]
            weights = self.scale(tensor, slot).flatten(1)
            padded = functional.pad(weights, (0, -weights.shape[1] % self.chunk))
            is_real = torch.arange(padded.shape[1], device=padded.device) < weights.shape[1]
            tokens = self.lift(padded.reshape(-1, self.chunk, 1))
            chunks = self.of_chunk(tokens, code, is_real.expand_as(padded).reshape(-1, self.chunk))
            layers.append(self.of_layer(chunks.unflatten(0, (len(weights), -1)), code))
        return self.of_network(torch.stack(layers, 1))
