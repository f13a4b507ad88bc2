"""The encoder and head that both readouts of transformer zoos end in."""

import torch
from torch import Tensor, nn

from hiddenprobe.methods.layers import Block, embedding, mlp
from hiddenprobe.methods.probing.settings import AttentionSettings


class TokenHead(nn.Module):
    """Blocks over a summary token and the others, then an MLP on the summary, the mean and the maximum."""

    def __init__(self, settings: AttentionSettings, inner: int, targets: int, pool_summary: bool) -> None:
        super().__init__()
        width = settings.width
        self.summary = embedding(width)
        blocks = (
            Block(width, settings.heads, inner, nn.GELU, settings.dropout) for _ in range(settings.depth)
        )
        self.encoder = nn.Sequential(*blocks, nn.LayerNorm(width))
        self.head = mlp(3 * width, width, targets, activation=nn.GELU)
        self.pool_summary = pool_summary

    def encode(self, tokens: Tensor) -> Tensor:
        """Map (B, tokens, width) to the (B, 3 width) that `head` takes."""
        tokens = self.encoder(torch.cat([self.summary.expand(len(tokens), 1, -1), tokens], 1))
        pooled = tokens if self.pool_summary else tokens[:, 1:]
        return torch.cat([tokens[:, 0], pooled.mean(1), pooled.amax(1)], 1)
