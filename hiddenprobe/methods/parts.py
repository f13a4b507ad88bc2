"""Layers that several methods share."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def mlp(*widths: int, activation: Callable[[], nn.Module] = nn.ReLU) -> nn.Sequential:
    """Affine maps through `widths`, with the activation between them."""
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


class Block(nn.Module):
    """A pre-norm transformer block over a set of tokens."""

    def __init__(
        self, width: int, heads: int, inner: int, activation: Callable[[], nn.Module], dropout: float
    ) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.attention_norm, self.feed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.Linear(width, inner), activation(), nn.Dropout(dropout), nn.Linear(inner, width)
        )
        self.drop = nn.Dropout(dropout)
        nn.init.xavier_uniform_(self.qkv.weight)
        nn.init.zeros_(self.qkv.bias)
        nn.init.zeros_(self.mix.bias)

    def forward(self, tokens: Tensor, present: Tensor | None = None, keep: int | None = None) -> Tensor:
        """(B, T, width) -> its first `keep` tokens, updated. Only `present` (B, T) tokens are attended to."""
        query, key, value = (
            self.qkv(self.attention_norm(tokens)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        )
        mask = None if present is None else present[:, None, None]
        attended = functional.scaled_dot_product_attention(
            query[:, :, :keep], key, value, mask, self.dropout if self.training else 0.0
        )
        tokens = tokens[:, :keep] + self.drop(self.mix(attended.transpose(1, 2).flatten(2)))
        return tokens + self.drop(self.feed(self.feed_norm(tokens)))


def read_first(blocks: nn.ModuleList, tokens: Tensor, present: Tensor | None) -> Tensor:
    """The first token after all `blocks`. The last block skips the others, which nothing reads."""
    for block in blocks[:-1]:
        tokens = block(tokens, present)
    return blocks[-1](tokens, present, keep=1)[:, 0]


def embedding(*shape: int) -> nn.Parameter:
    """Learned vectors that start small."""
    return nn.Parameter(0.02 * torch.randn(shape))
